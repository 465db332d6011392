"""Long work, cut into units that threads or Ray actors run, retry and resume. It knows nothing of tokens."""
