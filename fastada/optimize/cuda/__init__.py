"""`minimize` and `minimize_many` on a GPU. Import these modules on first use."""
