"""The two papers, reproduced. Their own protocols, which leak, exist only here."""
