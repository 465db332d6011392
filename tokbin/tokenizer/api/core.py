"""What a `Tokenizer` is made of: plain data, which a compiled file or a pickle holds, and what it gives.

Nothing here loads `tokenizers` or parses tokenizer.json until it is asked for something that needs them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from tokbin.errors import Issue
from tokbin.format.meta import Vocabulary
from tokbin.native import Tables
from tokbin.native.pipeline import Pipeline
from tokbin.tokenizer.files import TokenizerFiles

if TYPE_CHECKING:
    from tokbin.tokenizer.reference import Reference

T = TypeVar("T")


class lazy(Generic[T]):
    """cached_property without the lock of Python 3.11, which a fork may copy while it is held."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, owner: Any, _: object = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        value: T = vars(owner).setdefault(self._make.__name__, self._make(owner))
        return value


class Packed(Protocol):
    def unpack(self) -> TokenizerFiles: ...


@dataclass(eq=False)
class Core:
    source: TokenizerFiles | Packed
    vocabulary: Vocabulary
    pad_id: int | None
    parse_special: bool
    post_processor: list[dict[str, Any]]
    decoder: dict[str, Any] | None
    special_ids: list[int]
    issues: list[Issue]
    pipeline: Pipeline | None  # None runs on `tokenizers`

    def has_tables_for(self, parse_special: bool, fewest_tokens: bool | None) -> bool:
        """None takes the encoder that it has."""
        if self.pipeline is None or self.parse_special != parse_special:
            return False
        return fewest_tokens in (None, self.pipeline.model.takes_fewest)

    @lazy
    def files(self) -> TokenizerFiles:
        return self.source if isinstance(self.source, TokenizerFiles) else self.source.unpack()

    @lazy
    def kernel(self) -> Tables | None:
        return Tables(self.pipeline) if self.pipeline else None

    @lazy
    def library(self) -> Reference:
        from tokbin.tokenizer.reference import Reference

        return Reference(self.files.data, self.vocabulary.name, parse_special=self.parse_special)

    @lazy
    def ids(self) -> dict[str, int]:
        return self.library.vocabulary(self.files.spec)

    @lazy
    def tokens(self) -> dict[int, str]:
        return {number: token for token, number in self.ids.items()}

    @lazy
    def token_bytes(self) -> dict[int, bytes] | None:
        """Of a byte-level vocabulary. An added token outside the byte alphabet stands for itself."""
        from tokbin.tokenizer.recognition.model import byte_alphabet

        if not self.decoder or self.decoder.get("type") != "ByteLevel":
            return None
        alphabet = byte_alphabet()
        known, to_latin = set(alphabet), {ord(character): byte for byte, character in enumerate(alphabet)}
        return {
            number: token.translate(to_latin).encode("latin-1") if known.issuperset(token) else token.encode()
            for number, token in self.tokens.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
