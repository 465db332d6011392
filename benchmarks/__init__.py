"""Benchmarks of tokbin against its peers. Run them from the repository's root; see README.md."""
