"""Finding input files and reading them as batches of Arrow strings."""
