"""Read Zarr 2 and 3 arrays and OME-Zarr stores, and write OME-Zarr."""
