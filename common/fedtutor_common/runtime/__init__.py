"""Plumbing that both sides use: files, logs, web servers and child processes."""
