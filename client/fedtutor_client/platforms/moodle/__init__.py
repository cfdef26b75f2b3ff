"""Following a Moodle through its web services."""
