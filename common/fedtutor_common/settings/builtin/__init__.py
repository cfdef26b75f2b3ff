"""The specifications of the models that come with fedtutor."""
