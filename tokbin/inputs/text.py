"""Plain text: a file is one document."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import BinaryIO

from tokbin.format.settings import Settings
from tokbin.inputs.batch import INVALID_UTF8, Batch, FilePart
from tokbin.inputs.compression import decompressed
from tokbin.native.strings import Strings


def read(stored: BinaryIO, part: FilePart, settings: Settings) -> Iterator[Batch]:
    with decompressed(stored, part) as stream:
        text = stream.read().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    texts, invalid = Strings.of([text]).without_invalid()
    yield Batch.of(texts, 0, dict.fromkeys(invalid, INVALID_UTF8))
