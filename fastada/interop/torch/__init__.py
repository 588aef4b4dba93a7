"""torch's optimizers, stepped by the optimizer objects."""
