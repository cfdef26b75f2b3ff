"""A site's connection to its coordinator: joining, checking it, and the agent that stays on it."""
