"""Reads, summarises and writes whole exports, and divides them into sites."""
