"""The models that come with fedtutor, and the interface that every model implements."""
