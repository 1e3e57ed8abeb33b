"""Ways from one candidate to the next."""
