"""What the coordinator and the sites agree on. Imports neither torch nor pandas."""
