"""The steps that all formats share: from a sheet's columns to a `Draft`, and on to the table."""
