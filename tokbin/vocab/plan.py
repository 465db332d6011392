"""What to count: the units of a build's plan, or a sample of them."""

from __future__ import annotations

import math
import numbers
import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokbin import native
from tokbin.errors import ConfigError, bad_argument
from tokbin.format.plan import EngineVersion, InputFile, Unit, UnitPlan
from tokbin.format.records import stored
from tokbin.format.settings import Settings, parse_size
from tokbin.inputs.units import plan_units, unit_size_for

FEWEST_SAMPLED_UNITS = 32
# Multiples of the golden ratio fall evenly, and in step with no pattern in the input.
_GOLDEN = 0x9E3779B97F4A7C15


@stored("settings family sample engine roots files units")
@dataclass(frozen=True)
class CountPlan(UnitPlan):
    """All that decides the counts. Its hash names their folder."""

    settings: Settings
    family: str
    sample: int | None  # stored bytes; None for all
    engine: EngineVersion
    roots: list[str]
    files: list[InputFile]
    units: list[Unit]

    @classmethod
    def of(
        cls, roots: list[str], files: list[InputFile], settings: Settings, family: str, sample: float | None
    ) -> CountPlan:
        """`sample` is as `parse_sample` gives it."""
        total = sum(file.size for file in files)
        wanted = (
            total if sample is None else math.ceil(sample * total if isinstance(sample, float) else sample)
        )
        units = plan_units(files, settings.unit_size or unit_size_for(min(wanted, total)), settings)
        engine = EngineVersion("native", native.KERNEL_VERSION)
        if wanted >= total:
            return cls(settings, family, None, engine, roots, files, units)
        return cls(settings, family, wanted, engine, roots, files, _spread(units, wanted, total))

    @property
    def n_bytes_read(self) -> int:
        return sum(unit.size for unit in self.units)

    @property
    def share(self) -> float:
        """Of the units' documents, that are counted."""
        return self.sample / self.n_bytes_read if self.sample else 1.0

    def differences(self, other: CountPlan) -> list[str]:
        """How other departs from this plan. Having none, it has the same counts."""
        samples = [f"{plan.sample:,} bytes" if plan.sample else "everything" for plan in (self, other)]
        compared = {
            "--split-pattern": (self.family, other.family),
            "the engine": (str(self.engine), str(other.engine)),
            "--sample": samples,
        }
        return [
            *self.unknown_differences(),
            *self.input_differences(other),
            *self.settings.differences(other.settings),
            *(f"{name} is {new}, not {old}" for name, (old, new) in compared.items() if old != new),
        ]

    def counts_like(self, other: CountPlan) -> bool:
        """Whether a unit that both have has the same counts in both."""
        same_inputs = replace(other, roots=self.roots, files=self.files)
        return self.sample is None and not self.differences(same_inputs)


def parse_sample(value: object) -> float | None:
    """A float is a fraction of the input, and an int a number of bytes."""
    if value is None:
        return None
    try:
        if isinstance(value, numbers.Real) or re.fullmatch(r"[\d.]+(e-\d+)?", str(value)):
            number = float(str(value))
            if 0 < number <= 1:
                return number
            if number.is_integer() and number > 1:
                return int(number)
        else:
            return parse_size("--sample", value)
    except (ValueError, ConfigError):
        pass
    raise bad_argument("--sample", value, "a size such as 500M, or a fraction such as 0.1")


def is_sampled(
    unit: Unit, files: NDArray[np.int64], places: NDArray[np.int64], share: float
) -> NDArray[np.bool_]:
    """Goes by place and not by content, or else duplicates would all be in or all be out."""
    turns = (places + files + (unit.start + unit.first_file)).astype(np.uint64) * np.uint64(_GOLDEN)
    return turns / 2.0**64 < share


def _spread(units: list[Unit], wanted: int, total: int) -> list[Unit]:
    """One unit from each of many equal stretches, of at least the wanted size together."""
    count = max(FEWEST_SAMPLED_UNITS, -(-len(units) * wanted // total))
    while count < len(units):
        cuts = [len(units) * number // count for number in range(count + 1)]
        chosen = [
            units[cuts[number] + (number * _GOLDEN % 2**64 * (cuts[number + 1] - cuts[number]) >> 64)]
            for number in range(count)
        ]
        if sum(unit.size for unit in chosen) >= wanted:
            return chosen
        count += count // 8
    return units
