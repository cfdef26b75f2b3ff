"""Students' programs as normalised syntax trees, and the features of those. Code is never run."""
