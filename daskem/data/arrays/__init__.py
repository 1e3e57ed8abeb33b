"""Arrays of any number of axes: NumPy, Dask, xarray, .npy and HDF5."""
