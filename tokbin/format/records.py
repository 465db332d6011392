"""Typed records to JSON and back, with every field's type checked on the way in.

The JSON is hashed, and a hash names a build, so it must not follow from how a class happens to be laid out.
A dataclass is written by the keys that `stored` declares for it. A NamedTuple is a row, whose order is fixed.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
import types
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from tokbin.errors import damaged

T = TypeVar("T")

_KEYS: dict[type, tuple[list[str], dict[str, object]]] = {}


def stored(keys: str, *, unless_default: str = "") -> Callable[[type[T]], type[T]]:
    """Declares a dataclass's keys, in order. `keys` is frozen, since 0.2.0 wrote those.

    A new field goes at the end of `unless_default`, so that records without it keep their bytes.
    """

    def declare(kind: type[T]) -> type[T]:
        defaults = {field.name: field.default for field in dataclasses.fields(typing.cast(Any, kind))}
        require(sorted(defaults) == sorted(f"{keys} {unless_default}".split()), f"{kind} has other fields")
        _KEYS[kind] = keys.split(), {key: defaults[key] for key in unless_default.split()}
        return kind

    return declare


def fields_of(record: object) -> dict[str, Any]:
    """What is written of it."""
    keys, defaults = _KEYS[type(record)]
    later = [key for key, default in defaults.items() if getattr(record, key) != default]
    return {key: getattr(record, key) for key in keys + later}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def dump(record: object) -> bytes:
    """One field a line."""
    fields = record if isinstance(record, dict) else fields_of(record)
    lines = (f' "{name}": {json.dumps(value, default=fields_of)}' for name, value in fields.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def parse(kind: type[T], data: bytes, path: object) -> T:
    with reading(kind, path):
        return convert(kind, json.loads(data))


@contextmanager
def reading(kind: type, path: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        noun = re.findall("[A-Z][a-z]+", kind.__name__)[-1].lower()
        raise damaged(path, f"it is not a valid {noun} record ({error})") from None


def convert(kind: type[T], value: Any) -> T:
    """Raises ValueError or TypeError where the parsed JSON does not fit the type."""
    return typing.cast(T, _converter(typing.cast(Any, kind))(value))


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _checked(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"expected {kinds[0].__name__}, found {type(value).__name__}")
    return value


def _uniform(values: Any, kind: type) -> Any:
    """Checks a column at C speed: meta.json's have 100,000 entries."""
    require(set(map(type, _checked(values, list))) <= {kind}, f"expected a list of {kind.__name__}")
    return values


@cache
def _converter(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType or origin is typing.Union:
        present = _converter(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is list and arguments[0] in (int, str):
        return lambda value: _uniform(value, arguments[0])
    if origin is list:
        return lambda value: list(map(_converter(arguments[0]), _checked(value, list)))
    if origin is dict:
        item = _converter(arguments[1])
        return lambda value: {key: item(entry) for key, entry in _checked(value, dict).items()}
    if kind is float:
        return lambda value: _checked(value, float, int)
    if kind in (int, str, bool):
        return lambda value: _checked(value, kind)
    fields = {name: _converter(hint) for name, hint in typing.get_type_hints(kind).items()}
    if issubclass(kind, tuple):
        items = list(fields.values())
        return lambda value: kind(
            *[item(entry) for item, entry in zip(items, _checked(value, list), strict=True)]
        )
    # Unknown keys pass, so that a later release can add a field without a new schema.
    return lambda value: kind(
        **{name: fields[name](entry) for name, entry in _checked(value, dict).items() if name in fields}
    )
