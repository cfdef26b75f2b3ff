"""Answers that arrive one at a time: the journal, merging it with the export, and erasure."""
