"""Documents from the user's own files, in place of the default corpus."""

import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.harness import BenchmarkError


def documents(paths: Iterable[Path], field: str) -> Iterator[str]:
    """A document a line from JSONL, and a document a file from any other text; gzip is undone."""
    for path in paths:
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        for file in files:
            try:
                yield from _read(file, field)
            except (OSError, EOFError, UnicodeError) as error:
                raise BenchmarkError(f"cannot read {file} as UTF-8 text: {error}") from error


def _read(path: Path, field: str) -> Iterator[str]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8", newline="\n") as file:
        if not path.name.removesuffix(".gz").endswith((".jsonl", ".ndjson")):
            yield file.read()
            return
        for number, line in enumerate(file, start=1):
            if not line.isspace():
                yield _text_of(line, field, place=f"{path}, line {number}")


def _text_of(line: str, field: str, place: str) -> str:
    try:
        record = json.loads(line)
    except ValueError as error:
        raise BenchmarkError(f"{place}: not JSON: {error}") from error
    text = record.get(field) if isinstance(record, dict) else None
    if not isinstance(text, str):
        raise BenchmarkError(f"{place}: no text under {field!r}; name the right key with --field")
    text.encode()  # JSON can spell a lone surrogate, which no tokenizer takes
    return text
