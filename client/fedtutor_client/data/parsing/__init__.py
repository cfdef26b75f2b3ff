"""Turns a file's bytes into cells, ids and times. Nothing here is specific to a platform."""
