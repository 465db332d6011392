"""llm.c's and modded-nanogpt's files: a header, then ids, with the delimiter before each document."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from tokbin.errors import Code, Issue
from tokbin.export.folder import Folder
from tokbin.export.layout import Layout, cannot_export
from tokbin.export.split import Split
from tokbin.read.source import Tokens

MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
FILE_TOKENS = 100_000_000
USUAL_BATCH_TOKENS = 8 * 64 * 1024  # the C loader aborts on a file with no more than one batch


class Llmc(Layout):
    name = "llmc"
    suffixes = (".bin",)

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocabulary.size <= 1 << 16 else "uint32"

    def check(self, splits: list[Split]) -> None:
        if self.vocabulary.eos_id is None and self.vocabulary.bos_id is None:
            why = "llm.c needs a delimiter before each document, and the source has neither EOS nor BOS"
            raise cannot_export(self.source, why, "build it without --no-eos, or choose another --format")
        super().check(splits)
        if self.dtype == "uint32":
            message = (
                "the ids need 32 bits, so the files have llm.c's Llama 3 header, which GPT-2 loaders refuse"
            )
            self.reporter.note(Issue(Code.EXPORT_REMARK, "info", message))
        for split in splits:
            if split.n_tokens <= USUAL_BATCH_TOKENS:
                self.warn(
                    f"the split {split.name} has only {split.n_tokens:,} tokens: "
                    "llm.c needs more than batch size x sequence length x processes"
                )

    def write(self, split: Split, folder: Folder) -> None:
        """The files are equal in size, so that the last is not a tiny remainder. Documents straddle them."""
        n_files = max(1, split.n_tokens // FILE_TOKENS)
        cuts = (split.n_tokens * n // n_files for n in range(n_files + 1))
        chunks = split.chunks()
        # Each EOS then opens the next document. The last falls past the final cut.
        rest = np.array([self.vocabulary.eos_id] if self.vocabulary.bos_id is None else [], split.dtype)

        def take(count: int) -> Iterator[Tokens]:
            nonlocal rest
            while count:
                chunk = rest if len(rest) else next(chunks)
                chunk, rest = chunk[:count], chunk[count:]
                count -= len(chunk)
                yield chunk

        for number, (start, stop) in enumerate(pairwise(cuts), 1 if split.name == "train" else 0):
            header = struct.pack("<3i1012x", *MAGIC_AND_VERSION[self.dtype], stop - start)
            name = f"{self.source.name}_{self.short_name(split)}_{number:06d}.bin"
            folder.write(name, chain([header], self.encoded(split, take(stop - start))))
