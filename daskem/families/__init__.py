"""Distributions of a row given its component or state, shared by mixtures and HMMs."""
