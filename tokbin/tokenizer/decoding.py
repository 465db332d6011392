"""From ids back to text, at once or as they come."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable
from typing import Any

from tokbin.errors import Code, OutOfRangeError, bad_argument
from tokbin.tokenizer.encoding import Encoding
from tokbin.tokenizer.files import unusable
from tokbin.tokenizer.loaded import LoadedTokenizer

_BYTE_TOKEN = re.compile("<0x..>")


def decode(loaded: LoadedTokenizer, ids: Iterable[int] | Encoding | int, skip_special: bool) -> str:
    numbers = _checked(loaded, ids, skip_special)
    if table := loaded.token_bytes:  # ten times quicker than the library
        return b"".join(map(table.__getitem__, numbers)).decode(errors="replace")
    return loaded.library.decode(numbers)


class DecodeStream:
    """Decodes one sequence as its ids come. Make one with `Tokenizer.decode_stream`.

    A token may hold part of a character, so decoding each id by itself would give U+FFFD. What `step` and
    `finish` return joins to the result of `Tokenizer.decode`. A stream is for one thread.

    Example:
        >>> tok = tokbin.Tokenizer.load("tokenizer.json")
        >>> stream = tok.decode_stream()
        >>> [stream.step(id) for id in tok("a𝄞").ids], stream.finish()
        (['a', '', '', '', '𝄞'], '')
    """

    def __init__(self, loaded: LoadedTokenizer, skip_special: bool) -> None:
        self._loaded, self._skip_special = loaded, skip_special
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        # How a token is written depends on its neighbours, so the last ones that were shown are kept.
        self._context: list[int] = []
        self._waiting: list[int] = []

    def step(self, ids: Iterable[int] | int) -> str:
        """Return the text that these ids complete, which may be empty.

        Args:
            ids: The next id, or several.

        Raises:
            OutOfRangeError: An id has no token.
        """
        numbers = _checked(self._loaded, ids, self._skip_special)
        if table := self._loaded.token_bytes:
            return self._utf8.decode(b"".join(map(table.__getitem__, numbers)))
        self._waiting += numbers
        # One bad byte makes U+FFFD of a whole run of byte tokens, so a run waits for its end.
        if not numbers or _BYTE_TOKEN.fullmatch(self._loaded.tokens[numbers[-1]]):
            return ""
        text = self._waiting_text()
        if not text or text.endswith("\ufffd"):
            return ""
        is_enough = bool(self._loaded.library.decode(self._waiting))
        self._context, self._waiting = self._waiting if is_enough else self._context + self._waiting, []
        return text

    def finish(self) -> str:
        """Return what was held back, with U+FFFD for an unfinished character, and start anew."""
        text = self._waiting_text() if self._waiting else self._utf8.decode(b"", final=True)
        self._context, self._waiting = [], []
        return text

    def _waiting_text(self) -> str:
        library = self._loaded.library
        shown, whole = library.decode(self._context), library.decode(self._context + self._waiting)
        if not whole.startswith(shown):
            why = f"its decoder turns {shown!r}, which was already given out, into {whole!r}"
            raise unusable(self._loaded.vocabulary.name, why, "use decode, and not a stream")
        return whole[len(shown) :]


def _checked(loaded: LoadedTokenizer, given: Any, skip_special: bool) -> list[int]:
    ids = given.ids if isinstance(given, Encoding) else given.tolist() if hasattr(given, "tolist") else given
    ids = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    if set(map(type, ids)) - {int}:
        # numpy's and torch's scalars
        ids = [each.tolist() if hasattr(each, "tolist") else each for each in ids]
        for wrong in (each for each in ids if type(each) is not int):
            raise bad_argument("an id", type(wrong), "an integer, in a sequence of one dimension")
    tokens = loaded.tokens
    if not all(map(tokens.__contains__, ids)):
        index, number = next((index, number) for index, number in enumerate(ids) if number not in tokens)
        name, size = loaded.vocabulary.name, loaded.vocabulary.size
        raise OutOfRangeError(
            Code.UNKNOWN_ID,
            f"cannot decode the id {number}, at position {index}",
            f"it lies in a gap between the ids of {name}"
            if 0 <= number < size
            else f"the ids of {name} run from 0 to {size - 1}",
            "use the tokenizer that made the ids, and leave out masked labels and a model's spare rows",
        )
    if skip_special:
        special = set(loaded.special_ids)
        return [number for number in ids if number not in special]
    return ids
