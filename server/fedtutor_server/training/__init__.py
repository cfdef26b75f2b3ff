"""The round loop, and the strategies that turn a summed update into the next weights."""
