"""The result of encoding a text, or a pair of texts, and the offsets of its tokens."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, ConfigError
from tokbin.native import Ids
from tokbin.native.strings import to_utf8
from tokbin.tokenizer.loaded import LoadedTokenizer, lazy

if TYPE_CHECKING:
    from tokbin.tokenizer.reference import Reference

Spans = NDArray[np.int64]  # a row of start and end for each token


class Stretch(NamedTuple):
    """Neighbouring tokens that have the same masks."""

    size: int
    type_id: int = 0
    is_special: int = 0
    is_attended: int = 1


class Names(Protocol):
    @property
    def tokens(self) -> dict[int, str]: ...


class _FewNames(NamedTuple):
    tokens: dict[int, str]


class Encoding:
    """The tokens of a text or a pair of texts, as `Tokenizer.encode` returns them.

    Each property but `array` makes a new list when it is read, so use `array` where speed matters.

    Example:
        >>> encoding = tokbin.Tokenizer.load("tokenizer.json").encode("a,b", offsets=True)
        >>> encoding.tokens, encoding.offsets
        (['a', ',', 'b'], [(0, 1), (1, 2), (2, 3)])
    """

    __slots__ = ("_ids", "_names", "_spans", "_stretches")

    def __init__(
        self,
        array: Ids | list[int],
        names: Names,
        stretches: Sequence[Stretch] = (),
        spans: Spans | None = None,
    ) -> None:
        # A short text's ids come as a list, since to make an array takes longer than to encode it.
        self._ids = array
        self._names = names
        self._stretches = stretches
        self._spans = spans

    @property
    def array(self) -> Ids:
        """The ids in a numpy array, as uint16 or uint32."""
        if isinstance(self._ids, list):
            self._ids = np.array(self._ids, cast(LoadedTokenizer, self._names).vocabulary.dtype)
        return self._ids

    @array.setter
    def array(self, ids: Ids) -> None:
        self._ids = ids

    @property
    def ids(self) -> list[int]:
        """The id of each token."""
        ids = self._ids
        return ids.copy() if isinstance(ids, list) else ids.tolist()

    @property
    def tokens(self) -> list[str]:
        """Each token as the vocabulary spells it."""
        return list(map(self._names.tokens.__getitem__, self.ids))

    @property
    def attention_mask(self) -> list[int]:
        """0 for each token of padding, and 1 for the others."""
        return self._mask("is_attended")

    @property
    def type_ids(self) -> list[int]:
        """Which text of a pair each token belongs to, as the template numbers them."""
        return self._mask("type_id")

    @property
    def special_tokens_mask(self) -> list[int]:
        """1 for each token that the template or padding added, and 0 for the others."""
        return self._mask("is_special")

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """Each token's start and end in its text's UTF-8, widened to characters. Needs `offsets=True`."""
        if self._spans is None:
            why = "they cost time, and were not asked for"
            raise ConfigError(Code.BAD_ARGUMENT, "this encoding has no offsets", why, "pass offsets=True")
        return [(start, end) for start, end in self._spans.tolist()]

    def _mask(self, field: str) -> list[int]:
        mask: list[int] = []
        for stretch in self._stretches or [Stretch(len(self))]:
            mask += [getattr(stretch, field)] * stretch.size
        return mask

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"Encoding(ids={np.array2string(self.array, separator=', ', threshold=20)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the tokenizer, which a DataLoader's worker would otherwise send with every batch."""
        names = _FewNames(dict(zip(self.ids, self.tokens, strict=True)))
        return Encoding, (self.array, names, self._stretches, self._spans)


class Offsets:
    """Finds where in a text's UTF-8 bytes each of its tokens lies."""

    def __init__(self, loaded: LoadedTokenizer) -> None:
        self._loaded = loaded

    def of(self, text: str, ids: Ids) -> Spans:
        data, numbers = to_utf8(text)[0], ids.tolist()
        starts_character = np.frombuffer(data + b"\0", np.uint8) & 0xC0 != 0x80
        table = self._loaded.token_bytes
        if table and b"".join(spelt := [table[number] for number in numbers]) == data:
            characters = _covered(list(map(len, spelt)), np.cumsum(starts_character) - 1)
            characters[:, 1] += 1
        else:  # a normalizer or an unknown token changed the text, and only the library knows where
            characters = self._from_library(data.decode(), numbers)
        return np.flatnonzero(starts_character)[characters]

    def _from_library(self, text: str, ids: list[int]) -> Spans:
        if self._loaded.vocabulary.encoder == "standard":
            return self._loaded.library.encode_with_offsets(text)[1]
        # The library cannot give these tokens, but it can find the symbols that they are spelt with.
        tokens = self._loaded.tokens
        symbols, spans = self._unmerged.encode_with_offsets(text)
        positions = np.repeat(np.arange(len(symbols)), [len(tokens[symbol]) for symbol in symbols])
        first, last = _covered([len(tokens[number]) for number in ids], positions).T
        return np.stack([spans[first, 0], spans[last, 1]], 1)

    @lazy
    def _unmerged(self) -> Reference:
        from tokbin.tokenizer.reference import Reference

        spec = json.loads(self._loaded.files.data)
        spec["model"].pop("internal", None)
        spec["model"] |= {
            "type": "BPE",
            "vocab": self._loaded.summary.ids,
            "merges": [],
            "ignore_merges": False,
        }
        name = self._loaded.vocabulary.name
        return Reference(json.dumps(spec).encode(), name, parse_special=self._loaded.parse_special)


def _covered(sizes: list[int], positions: Spans) -> Spans:
    """For tokens that lie end to end, the positions of each one's first and last element."""
    bounds = np.cumsum([0, *sizes])
    return np.stack([positions[bounds[:-1]], positions[bounds[1:] - 1]], 1)
