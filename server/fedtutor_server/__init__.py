"""All that never sees student data. It runs at the coordinator."""
