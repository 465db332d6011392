"""Reading a part of a file, whatever its format."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Generator
from dataclasses import replace

from tokbin.errors import needs_extra
from tokbin.format import file_types
from tokbin.format.settings import Settings
from tokbin.inputs.batch import Batch, FilePart


def read_part(part: FilePart, settings: Settings) -> Generator[Batch, None, None]:
    """The part's records from place `part.done` on."""
    name = file_types.format_of(part.location.name, settings)
    with needs_extra("build", f"reading {name}"):  # on demand, since pyarrow is slow to import
        reader = importlib.import_module(f"tokbin.inputs.{'jsonl' if name == 'json' else name}")
    with part.open() as stored:
        for batch in reader.read(stored, part, settings):
            batch.position = batch.position or stored.tell()
            yield batch.since(part.done) if part.done else batch


def count_places(part: FilePart, settings: Settings) -> int:
    return max(
        (batch.end for batch in read_part(replace(part, done=sys.maxsize, max_record=sys.maxsize), settings)),
        default=0,
    )
