"""The result of encoding a text, or a pair of texts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokbin.errors import Code, ConfigError
from tokbin.native import Ids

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
    """`array` holds the ids in numpy. Each other field is a list that is made when it is read."""

    __slots__ = ("_names", "_spans", "_stretches", "array")

    def __init__(
        self, array: Ids, names: Names, stretches: Sequence[Stretch] = (), spans: Spans | None = None
    ) -> None:
        self.array, self._names, self._stretches, self._spans = array, names, stretches, spans

    @property
    def ids(self) -> list[int]:
        ids: list[int] = self.array.tolist()
        return ids

    @property
    def tokens(self) -> list[str]:
        """As the vocabulary spells them."""
        return list(map(self._names.tokens.__getitem__, self.ids))

    @property
    def attention_mask(self) -> list[int]:
        return self._mask("is_attended")

    @property
    def type_ids(self) -> list[int]:
        return self._mask("type_id")

    @property
    def special_tokens_mask(self) -> list[int]:
        """1 for what the template or padding added."""
        return self._mask("is_special")

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """Where each token lies in its text's UTF-8 bytes, widened to whole characters."""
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
        return len(self.array)

    def __repr__(self) -> str:
        return f"Encoding(ids={np.array2string(self.array, separator=', ', threshold=20)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the tokenizer, which a DataLoader's worker would otherwise send with every batch."""
        names = _FewNames(dict(zip(self.ids, self.tokens, strict=True)))
        return Encoding, (self.array, names, self._stretches, self._spans)
