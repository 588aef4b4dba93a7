"""Fit data that Dask holds in chunks. The public functions come here when given such data."""
