"""How results are shown: summaries, progress in the terminal, and the style of plots."""
