"""Scale and failure: `python -m benchmarks.cluster`."""
