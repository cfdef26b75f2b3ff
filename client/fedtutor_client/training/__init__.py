"""A site's work on a run: training, personalising, scoring and keeping the model."""
