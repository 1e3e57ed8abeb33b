"""The multivariate normal family, and what others borrow of it."""
