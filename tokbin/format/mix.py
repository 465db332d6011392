"""mix.json, and weights in general. People edit the file by hand."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

from tokbin.errors import Code, ConfigError, MissingFileError
from tokbin.format import names
from tokbin.storage import Location

_EXAMPLE = 'such as {"web": 3, "code": 1}'


def read_mix(corpus: Location) -> dict[str, float]:
    path = corpus / names.MIX
    try:
        # json takes a BOM, UTF-16 and UTF-32 as they come.
        weights = json.loads(path.read(), object_pairs_hook=lambda pairs: _once_each(pairs, path))
    except MissingFileError:
        fix = f"write one, {_EXAMPLE}, or pass weights"
        raise ConfigError(
            Code.BAD_MIX, f"{corpus} has no {names.MIX}", "it holds the sources' weights", fix
        ) from None
    except (ValueError, RecursionError) as error:
        raise _bad(path, f"it is not valid JSON: {error}") from None
    return checked_weights(weights, path)


def checked_weights(weights: object, where: object) -> dict[str, float]:
    """In the order given, zeros included."""
    if not isinstance(weights, Mapping) or not weights:
        raise _bad(where, "they must map each source's name to a number")
    checked = {}
    for name, value in weights.items():
        if not isinstance(name, str) or not name:
            raise _bad(where, f"{name!r} is not a source's name")
        try:
            checked[name] = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            checked[name] = math.nan
        if not 0 <= checked[name] < math.inf:
            raise _bad(where, f"the weight of {name!r} is {value!r}, not a finite number of 0 or more")
    if not 0 < sum(checked.values()) < math.inf:
        raise _bad(where, f"the weights of {', '.join(checked)} add up to {sum(checked.values()):g}")
    return checked


def shares_of(weights: dict[str, float]) -> dict[str, float]:
    """Without the zeros, and adding up to 1."""
    total = math.fsum(weights.values())
    return {name: weight / total for name, weight in weights.items() if weight / total}


def _once_each(pairs: list[tuple[str, Any]], path: Location) -> dict[str, Any]:
    weights: dict[str, Any] = {}
    for name, value in pairs:
        if name in weights:
            raise _bad(path, f"{name!r} is named twice")
        weights[name] = value
    return weights


def _bad(where: object, why: str) -> ConfigError:
    return ConfigError(Code.BAD_MIX, f"cannot use the weights in {where}", why, f"give weights {_EXAMPLE}")
