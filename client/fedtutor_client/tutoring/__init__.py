"""Predictions turned into help. All of it runs at the school, on its own model and records."""
