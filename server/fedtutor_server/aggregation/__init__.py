"""How the round loop gets its sums from the sites."""
