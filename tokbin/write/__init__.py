"""Making a source: records are shaped, encoded and written as shards, which are then published.

`build.py` does that for files and `stream.py` for a program's documents. docs/architecture.md has the flow.
"""
