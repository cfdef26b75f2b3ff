"""The gate that everything leaves through, with the school's policy, log and privacy budget."""
