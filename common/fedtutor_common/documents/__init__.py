"""Printed documents: the one renderer, and the wording that several documents share."""
