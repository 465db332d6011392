"""What an input file's name says about it. Planning knows no more than this."""

from __future__ import annotations

import posixpath

from tokbin.format.settings import Settings

FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".jsonlines": "jsonl",
    ".jl": "jsonl",
    ".ldjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "text",
    ".text": "text",
}
COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

# What a record's number counts. A .json file may hold lines or an array.
_PLACES = {"json": "line or item", "parquet": "row", "arrow": "row", "text": "document"}


def looks_compressed(name: str) -> bool:
    return name.lower().endswith(COMPRESSED)


def format_of(name: str, settings: Settings | None = None) -> str | None:
    if settings and settings.format:
        return settings.format
    if looks_compressed(name):
        name = posixpath.splitext(name)[0]
    return FORMATS.get(posixpath.splitext(name)[1].lower())


def is_one_document(name: str, settings: Settings) -> bool:
    return format_of(name, settings) == "text" and settings.separator is None


def may_split(name: str, settings: Settings) -> bool:
    """A worker may still find that it cannot: the file then belongs to its first range."""
    kind = format_of(name, settings)
    return kind != "csv" and not is_one_document(name, settings) and not looks_compressed(name)


def describe_place(path: str, place: int, settings: Settings) -> str:
    if is_one_document(path, settings):
        return path
    return f"{path}, {_PLACES.get(format_of(path, settings) or '', 'line')} {place + 1}"
