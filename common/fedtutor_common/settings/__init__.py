"""The settings of a run, and the specifications of the models and strategies that it can name."""
