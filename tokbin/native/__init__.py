"""The compiled kernel behind a thin binding. This module imports even where the kernel was not built.

Text comes as Arrow holds it: document i is `data[offsets[i]:offsets[i + 1]]`, both arrays contiguous.
"""

from __future__ import annotations

import os
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokbin.errors import bad_argument
from tokbin.native.pipeline import Pipeline, WordModel, WordPiece

try:
    import tokbin.native._kernel as _kernel
except ImportError:
    AVAILABLE = False
else:
    AVAILABLE = True

KERNEL_VERSION = "1"  # changes only if the ids could

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.signedinteger[Any]]
Ids = NDArray[np.unsignedinteger[Any]]

# The longest output buffer that an encoder keeps. One huge document gets a buffer of its own.
_MOST_IDS_KEPT = 32 << 20


class InvalidText(ValueError):
    """The batch's document number `index` is not valid UTF-8."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.index = index

    def __str__(self) -> str:
        return f"document {self.index} of the batch is not valid UTF-8"


def force_portable() -> bool:
    value = os.environ.get("TOKBIN_KERNEL") or "best"
    if value not in ("best", "portable"):
        raise bad_argument("the environment variable TOKBIN_KERNEL", value, "'best' or 'portable'")
    return value == "portable"


def instruction_set() -> str:
    """The path that a new encoder takes: "avx2", "neon" or "portable"."""
    return _kernel.instruction_set(force_portable()) if AVAILABLE else "portable"


def first_invalid_utf8(data: Bytes, offsets: Offsets) -> int:
    """The index of the first document that is not valid UTF-8, or -1. Works without the kernel, slowly."""
    if AVAILABLE:
        return _kernel.first_invalid_utf8(data, offsets, force_portable())
    for index, (start, end) in enumerate(pairwise(offsets.tolist())):
        try:
            str(data.data[start:end], "utf-8")
        except UnicodeDecodeError:
            return index
    return -1


class Tables:
    """A pipeline in the kernel's form. Immutable, so threads may share one."""

    def __init__(self, pipeline: Pipeline) -> None:
        if not AVAILABLE:
            raise RuntimeError("tokbin was installed without its kernel; reinstall it with a C++ compiler")
        model = pipeline.model
        self._compiled: _kernel.Pipeline | _kernel.WordPipeline
        if isinstance(model, WordModel):
            make: Any = _kernel.word_piece if isinstance(model.options, WordPiece) else _kernel.unigram
            tokens = (model.data, model.offsets, model.values, model.unknown_id)
            self._compiled = make(*tokens, pipeline.normalizer.added, *model.options)
            return
        self._compiled = _kernel.Pipeline(
            model.data,
            model.offsets,
            model.ids,
            model.merges,
            model.byte_ids,
            model.ignores_merges,
            model.first_internal_id,
            model.takes_fewest,
            model.has_only_effective,
            pipeline.family,
            pipeline.normalizer,
            pipeline.pre_tokenizer,
        )

    def encoder(self, dtype: DTypeLike, bos_id: int | None, eos_id: int | None) -> Encoder:
        """For one thread. Keep it: its speed comes from what its caches have seen."""
        return Encoder(self, dtype, bos_id, eos_id)

    def effective_ranks(self) -> NDArray[np.int64]:
        """Of the merges that some text applies: one at most for each token."""
        assert isinstance(self._compiled, _kernel.Pipeline)
        return self._compiled.effective_ranks()


class Encoder:
    """Encodes batches on one thread, with caches of a fixed size that fill as it goes."""

    def __init__(self, tables: Tables, dtype: DTypeLike, bos_id: int | None, eos_id: int | None) -> None:
        self._ids: Ids = np.empty(0, dtype)
        if self._ids.dtype not in (np.uint16, np.uint32):
            raise ValueError(f"dtype must be uint16 or uint32, not {self._ids.dtype}")
        self._encoder = _kernel.Encoder(
            tables._compiled, self._ids.itemsize, bos_id, eos_id, force_portable()
        )
        self.encode_short = self._encoder.encode_short  # not wrapped, since a call's cost shows here

    def encode(self, data: Bytes, offsets: Offsets) -> tuple[Ids, NDArray[np.int64]]:
        """The ids, BOS and EOS included, and each document's end in them. The next call reuses the ids."""
        # Bad offsets are for the kernel to refuse; here they only must not ask for an absurd buffer.
        documents = max(len(offsets) - 1, 0)
        text_bytes = min(max(int(offsets[-1]) - int(offsets[0]), 0), len(data)) if documents else 0
        ids = self._buffer(self._encoder.ids_needed(text_bytes, documents))
        ends = np.empty(documents, np.int64)
        invalid = self._encoder.encode(data, offsets, ids, ends)
        if invalid >= 0:
            raise InvalidText(invalid)
        return ids[: ends[-1] if documents else 0], ends

    def _buffer(self, size: int) -> Ids:
        # Fresh pages cost a good share of the encoding itself, hence the reuse. Untouched ones cost nothing.
        if size > _MOST_IDS_KEPT:
            return np.empty(size, self._ids.dtype)
        if size > len(self._ids):
            self._ids = np.empty(min(8 * size, _MOST_IDS_KEPT), self._ids.dtype)
        return self._ids
