"""The models that come with fedtutor, and the contract that every model keeps."""
