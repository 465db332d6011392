"""Benchmarks of verifying, packing and unpacking."""
