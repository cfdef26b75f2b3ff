"""The queue of runs: what is stored of each, and the runner that works through them."""
