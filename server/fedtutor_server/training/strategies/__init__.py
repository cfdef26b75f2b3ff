"""The strategies that come with fedtutor. `pyproject.toml` lists them as entry points."""
