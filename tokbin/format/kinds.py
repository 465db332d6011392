"""What an input file's name says about it. Planning knows no more than this."""

from __future__ import annotations

import posixpath

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet", ".txt": "text"}
COMPRESSED = (".gz", ".gzip", ".zst", ".zstd")
SPLITTABLE = ("jsonl", "parquet")


def looks_compressed(name: str) -> bool:
    return name.lower().endswith(COMPRESSED)


def format_of(name: str) -> str | None:
    if looks_compressed(name):
        name = posixpath.splitext(name)[0]
    return FORMATS.get(posixpath.splitext(name)[1].lower())


def may_split(name: str, forced_format: str | None) -> bool:
    return (forced_format or format_of(name)) in SPLITTABLE and not looks_compressed(name)
