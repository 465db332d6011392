"""Saying no. Whatever is unknown or malformed runs on `tokenizers`: slower, but never wrong."""

from collections.abc import Set
from typing import Any


class Declined(Exception):
    """The kernel cannot run this tokenizer. The message says why: "it has a normalizer (NFKC)"."""


def check_keys(part: Any, known: Set[str], name: str) -> None:
    if not isinstance(part, dict):
        raise Declined(f"its {name} is malformed")
    if unknown := part.keys() - known:
        raise Declined(f"its {name} has an unknown setting ({min(unknown)})")
