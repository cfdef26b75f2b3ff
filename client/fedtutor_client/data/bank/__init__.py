"""A question bank: reading one, writing one, and showing its questions safely."""
