"""Where in a text's UTF-8 bytes each of its tokens lies."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np

from tokbin.native import Ids
from tokbin.native.strings import to_utf8
from tokbin.tokenizer.api.core import Core, lazy
from tokbin.tokenizer.encoding import Spans

if TYPE_CHECKING:
    from tokbin.tokenizer.reference import Reference


class Offsets:
    def __init__(self, core: Core) -> None:
        self._core = core

    def of(self, text: str, ids: Ids) -> Spans:
        data, numbers = to_utf8(text)[0], ids.tolist()
        starts_character = np.frombuffer(data + b"\0", np.uint8) & 0xC0 != 0x80
        table = self._core.token_bytes
        if table and b"".join(pieces := [table[number] for number in numbers]) == data:
            characters = _covered(list(map(len, pieces)), np.cumsum(starts_character) - 1)
            characters[:, 1] += 1
        else:  # a normalizer or an unknown token changed the text, and only the library knows where
            characters = self._from_library(data.decode(), numbers)
        return np.flatnonzero(starts_character)[characters]

    def _from_library(self, text: str, ids: list[int]) -> Spans:
        if self._core.vocabulary.encoder == "standard":
            return self._core.library.encode_with_offsets(text)[1]
        # The library cannot give these tokens, but it can place the symbols that they are spelt with.
        tokens = self._core.tokens
        symbols, spans = self._unmerged.encode_with_offsets(text)
        places = np.repeat(np.arange(len(symbols)), [len(tokens[symbol]) for symbol in symbols])
        first, last = _covered([len(tokens[number]) for number in ids], places).T
        return np.stack([spans[first, 0], spans[last, 1]], 1)

    @lazy
    def _unmerged(self) -> Reference:
        from tokbin.tokenizer.reference import Reference

        spec = json.loads(self._core.files.data)
        spec["model"].pop("internal", None)
        spec["model"] |= {"type": "BPE", "vocab": self._core.ids, "merges": [], "ignore_merges": False}
        name = self._core.vocabulary.name
        return Reference(json.dumps(spec).encode(), name, parse_special=self._core.parse_special)


def _covered(sizes: list[int], places: Spans) -> Spans:
    """For pieces that lie end to end, the places of each one's first and last element."""
    bounds = np.cumsum([0, *sizes])
    return np.stack([places[bounds[:-1]], places[bounds[1:] - 1]], 1)
