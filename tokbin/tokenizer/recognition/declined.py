"""Saying no. Whatever is unknown or malformed runs on `tokenizers`: slower, but never wrong."""

from collections.abc import Set
from typing import Any

# For these, tokenizers 0.23 refuses what is not a boolean, and 1.x may take it for false.
_SWITCHES = {"add_prefix_space", "use_regex", "invert", "split", "byte_fallback", "ignore_merges"}


class Declined(Exception):
    """The kernel cannot run this tokenizer. The message says why: "it has a normalizer (NFKC)"."""


def check_keys(part: Any, known: Set[str], name: str) -> None:
    if not isinstance(part, dict):
        raise Declined(f"its {name} is malformed")
    if unknown := part.keys() - known:
        raise Declined(f"its {name} has an unknown setting ({min(unknown)})")
    for switch in sorted(part.keys() & _SWITCHES):
        if not isinstance(part[switch], bool | None):
            raise Declined(f"its {name} has a malformed setting ({switch})")
