"""The steps that all formats share: a sheet's columns become a `Draft`, and then `Attempts`."""
