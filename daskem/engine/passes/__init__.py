"""Reads of all rows, and the jobs that they do."""
