"""Exports in, one table of attempts out."""
