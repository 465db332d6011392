"""Packs: a source or a corpus, compressed for the way to another machine. See docs/moving.md."""
