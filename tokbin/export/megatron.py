"""Megatron's and NeMo's indexed dataset, with one sequence a document."""

from __future__ import annotations

import struct

import numpy as np

from tokbin.export.folder import Folder
from tokbin.export.layout import IndexedLayout, as_bytes, cannot_export
from tokbin.export.split import Part, Split

TYPE_CODES = {"uint16": 8, "int32": 4}
TOO_LONG = 1 << 31  # lengths are int32


class Megatron(IndexedLayout):
    name = "megatron"
    suffixes = (".bin", ".idx")

    @property
    def dtype(self) -> str:
        """It has no uint32, but below 2^31 the bytes are the same."""
        return "uint16" if self.vocabulary.width == 2 else "int32"

    def check(self, splits: list[Split]) -> None:
        super().check(splits)
        for split in splits:
            if split.has_document_of(TOO_LONG):
                why = (
                    f"a document in {split.name} has {TOO_LONG:,} tokens or more, which megatron cannot index"
                )
                raise cannot_export(self.source, why, "cut it up and build again, or choose another --format")

    def write_index(self, part: Part, folder: Folder, stem: str) -> None:
        count, lengths = len(part.ends), np.diff(part.ends, prepend=0)
        header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, TYPE_CODES[self.dtype], count, count + 1)
        byte_starts = (part.ends - lengths) * self.vocabulary.width
        columns = (
            as_bytes(lengths, "int32"),
            as_bytes(byte_starts, "int64"),
            as_bytes(np.arange(count + 1), "int64"),
        )
        folder.write(f"{stem}.idx", [header, *columns])
