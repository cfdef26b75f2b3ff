"""Lengths of time, in seconds."""

DAY_SECONDS = 86_400
WEEK_SECONDS = 7 * DAY_SECONDS
