"""Whole exports: reading one, summing it up, cutting it into sites and writing it again."""
