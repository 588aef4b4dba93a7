"""The CUDA back end. Its modules import a CUDA package, so import them on first use."""
