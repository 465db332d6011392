"""Reading: `python -m benchmarks.read`."""
