"""zarr stores, read strictly."""
