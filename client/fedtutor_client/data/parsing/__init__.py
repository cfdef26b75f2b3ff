"""From a file's bytes to cells, ids and times. Nothing here knows a platform."""
