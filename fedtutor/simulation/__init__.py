"""A federation in one process, for experiments."""
