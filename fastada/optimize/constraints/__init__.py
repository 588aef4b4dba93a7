"""`minimize` under constraints. `driver` says how the parts work together."""
