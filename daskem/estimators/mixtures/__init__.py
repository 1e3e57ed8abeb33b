"""The mixtures."""
