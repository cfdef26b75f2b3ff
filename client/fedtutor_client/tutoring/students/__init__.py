"""One student: their levels, alerts, next steps and next problems."""
