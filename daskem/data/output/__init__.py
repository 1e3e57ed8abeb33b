"""Results in the shape of the input, and as files."""
