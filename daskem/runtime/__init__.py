"""Where work runs: threads, processes or a cluster. It knows nothing of rows or of models."""
