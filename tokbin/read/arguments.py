"""Checks of the numbers that callers pass."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any

import numpy as np

from tokbin.errors import bad_argument


def whole(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """A Python int, since arithmetic on a numpy int32 would wrap past 2^31."""
    try:
        number = operator.index(value)
    except TypeError:
        raise bad_argument(name, value, "a whole number") from None
    if least is not None and number < least:
        raise bad_argument(name, value, f"{least} or more")
    if most is not None and number > most:
        raise bad_argument(name, value, f"{most} or less")
    return number


def positive(name: str, value: Any) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise bad_argument(name, value, "a positive number")
    return float(value)


def generator(rng: object) -> np.random.Generator:
    if not isinstance(rng, np.random.Generator):
        raise bad_argument("rng", rng, "a numpy Generator, such as numpy.random.default_rng(0)")
    return rng
