"""Mixtures and hidden Markov models over any family, and how they start."""
