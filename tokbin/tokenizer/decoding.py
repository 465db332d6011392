"""From ids back to text, at once or as they come."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from typing import Any

from tokbin.errors import Code, OutOfRangeError, bad_argument
from tokbin.tokenizer.api.core import Core
from tokbin.tokenizer.encoding import Encoding
from tokbin.tokenizer.files import unusable

_BYTE_TOKEN = re.compile("<0x..>")


def decode(core: Core, ids: Iterable[int] | Encoding | int, skip_special: bool) -> str:
    numbers = _checked(core, ids, skip_special)
    if table := core.token_bytes:  # ten times quicker than the library
        return b"".join(map(table.__getitem__, numbers)).decode(errors="replace")
    return core.library.decode(numbers)


class DecodeStream:
    """For one sequence, on one thread. What `step` and `finish` return joins to the result of `decode`."""

    def __init__(self, core: Core, skip_special: bool) -> None:
        self._core, self._skip_special = core, skip_special
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        # How a token is written depends on its neighbours, so the last ones that were shown are kept.
        self._context: list[int] = []
        self._waiting: list[int] = []

    def step(self, ids: Iterable[int] | int) -> str:
        """The text that these ids complete, which may be none yet."""
        numbers = _checked(self._core, ids, self._skip_special)
        if table := self._core.token_bytes:
            return self._utf8.decode(b"".join(map(table.__getitem__, numbers)))
        self._waiting += numbers
        # One bad byte makes U+FFFD of a whole run of byte tokens, so a run waits for its end.
        if not numbers or _BYTE_TOKEN.fullmatch(self._core.tokens[numbers[-1]]):
            return ""
        text = self._waiting_text()
        if not text or text.endswith("\ufffd"):
            return ""
        is_enough = bool(self._core.library.decode(self._waiting))
        self._context, self._waiting = self._waiting if is_enough else self._context + self._waiting, []
        return text

    def finish(self) -> str:
        """What was held back; an unfinished character gives U+FFFD. The stream then starts anew."""
        text = self._waiting_text() if self._waiting else self._utf8.decode(b"", final=True)
        self._context, self._waiting = [], []
        return text

    def _waiting_text(self) -> str:
        library = self._core.library
        shown, whole = library.decode(self._context), library.decode(self._context + self._waiting)
        if not whole.startswith(shown):
            why = f"its decoder turns {shown!r}, which was already given out, into {whole!r}"
            raise unusable(self._core.vocabulary.name, why, "use decode, and not a stream")
        return whole[len(shown) :]


def _checked(core: Core, given: Any, skip_special: bool) -> list[int]:
    ids = given.ids if isinstance(given, Encoding) else given.tolist() if hasattr(given, "tolist") else given
    ids = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    if set(map(type, ids)) - {int}:
        # numpy's and torch's scalars
        ids = [each.tolist() if hasattr(each, "tolist") else each for each in ids]
        for wrong in (each for each in ids if type(each) is not int):
            raise bad_argument("an id", type(wrong), "an integer, in a sequence of one dimension")
    tokens = core.tokens
    if not all(map(tokens.__contains__, ids)):
        index, number = next((index, number) for index, number in enumerate(ids) if number not in tokens)
        name, size = core.vocabulary.name, core.vocabulary.size
        raise OutOfRangeError(
            Code.UNKNOWN_ID,
            f"cannot decode the id {number}, at position {index}",
            f"it lies in a gap between the ids of {name}"
            if 0 <= number < size
            else f"the ids of {name} run from 0 to {size - 1}",
            "use the tokenizer that made the ids, and leave out masked labels and a model's spare rows",
        )
    if skip_special:
        special = set(core.special_ids)
        return [number for number in ids if number not in special]
    return ids
