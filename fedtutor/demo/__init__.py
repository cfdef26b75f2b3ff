"""A real federation on one machine, as processes or as containers."""
