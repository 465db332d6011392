"""Checks on the parts of a tokenizer.json that all kinds of model share."""

from collections.abc import Set
from typing import Any

from tokbin.native.pipeline import NO_ID, Prefix, Stage

SPACE_MARK = "\u2581"

Step = dict[str, Any]

_SCHEMES: dict[str, Prefix] = {"always": "if-missing", "first": "if-missing-at-start", "never": "never"}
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


def flattened(part: Any, sequence_key: str) -> list[Step]:
    if part is None:
        return []
    if not isinstance(part, dict):
        raise Declined("its pipeline is malformed")
    if part.get("type") == "Sequence" and isinstance(part.get(sequence_key), list):
        return [step for inner in part[sequence_key] for step in flattened(inner, sequence_key)]
    return [part]


def metaspace(step: Step) -> Stage:
    known = {"type", "replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"}
    check_keys(step, known, "Metaspace")
    scheme = str(step.get("prepend_scheme", "always"))
    is_consistent = step.get("add_prefix_space") is not False or scheme == "never"
    if step.get("replacement") != SPACE_MARK or scheme not in _SCHEMES or not is_consistent:
        raise Declined("its Metaspace has an unusual replacement or prepend_scheme")
    return Stage(rewrite="spaces", prefix=_SCHEMES[scheme])


def step_names(steps: list[Step]) -> str:
    return ", ".join(str(step.get("type", "unnamed")) for step in steps) or "none"


def check_vocabulary(vocab: Any) -> None:
    if not isinstance(vocab, dict) or set(map(type, vocab.values())) != {int}:
        raise Declined("its vocabulary is malformed")
    ids = set(vocab.values())
    if len(ids) != len(vocab):
        raise Declined("two of its tokens share an id")
    if min(ids) < 0 or max(ids) >= NO_ID:
        raise Declined(f"it has ids outside 0 to {NO_ID - 1:,}")
