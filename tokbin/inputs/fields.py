"""Finding `--field` among a record's keys or a table's columns. native/src/json_lines.h follows this."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple


class Step(NamedTuple):
    key: str
    rest: str | None  # the field to look for inside that key's value
    is_respelled: bool


def find_step(keys: Collection[str], field: str) -> Step | None:
    """A key that is the whole field wins over one that is its start, and an exact one over a similar one."""
    first, dot, rest = field.partition(".")
    wanted = [(field, None), (first, rest)] if dot else [(field, None)]
    for name, inner in wanted:
        if name in keys:
            return Step(name, inner, False)
    for name, inner in wanted:
        if similar := [key for key in keys if _folded(key) == _folded(name)]:
            return Step(similar[0], inner, True) if len(similar) == 1 else None
    return None


def _folded(key: str) -> str:
    return key.strip(" ").casefold()
