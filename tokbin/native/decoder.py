"""The kernel's decoder, which joins the spellings of tokens into valid UTF-8."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tokbin import native
from tokbin.native.strings import Strings

if native.AVAILABLE:
    import tokbin.native._kernel as _kernel

_KNOWN, _SPECIAL, _BYTE = 1, 2, 4  # Decoder::Flag


@dataclass(frozen=True)
class Spellings:
    texts: dict[int, bytes]
    first_texts: dict[int, bytes] | None = None  # at the start of a document, if that makes a difference
    byte_ids: Collection[int] = ()  # a run of these that is not UTF-8 gives one U+FFFD for each
    spaces_stripped: int = 0  # the most that are taken from the start of a document


def compile_decoder(spellings: Spellings, special_ids: list[int]) -> _kernel.Decoder:
    """Threads may share the result. Its methods return None if an id has no token."""
    size = max(spellings.texts, default=0) + 1
    flags = np.zeros(size, np.uint8)
    flags[list(spellings.texts)] = _KNOWN
    flags[[number for number in special_ids if number < size]] |= _SPECIAL
    flags[list(spellings.byte_ids)] |= _BYTE
    tables = filter(None, (spellings.texts, spellings.first_texts))
    texts = Strings.of([table.get(number, b"") for table in tables for number in range(size)])
    return _kernel.Decoder(
        texts.data, texts.offsets, flags, spellings.spaces_stripped, native.force_portable()
    )
