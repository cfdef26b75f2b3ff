"""Each module measures one claim of docs/results.md: `python -m benchmarks.NAME`."""
