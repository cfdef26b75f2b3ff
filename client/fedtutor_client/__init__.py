"""All that touches student data. It runs at the school."""
