"""Passes over the data, update rules, and the one loop that joins them."""
