"""The coordinator's folder, its members, its certificate and its processes."""
