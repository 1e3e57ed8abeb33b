"""Expectation-Maximization for data larger than memory, on Dask."""
