"""Finding input files and reading them as batches of strings in Arrow's layout."""
