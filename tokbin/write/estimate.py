"""What a build would take, from a trial on the start of a few units."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from tokbin.errors import Issue
from tokbin.format.plan import Plan
from tokbin.format.skips import Skip
from tokbin.tokenizer.loaded import Encoder
from tokbin.write.reading import UnitFiles, UnitReader, nothing_usable

UNITS_TRIED = 8
BYTES_TRIED = 4 << 20  # of text, in each
SECONDS_TRIED = 1.0


@dataclass(frozen=True)
class Estimate:
    """What `build(..., dry_run=True)` expects, from a trial on the start of a few units.

    Attributes:
        n_files: The input files.
        n_units: The units that they are cut into.
        input_bytes: Their size, as stored.
        workers: The workers that the time is for.
        estimated_docs: The documents.
        estimated_tokens: The tokens, BOS and EOS included.
        estimated_bytes: The size of the shards.
        estimated_seconds: Reading and encoding at this machine's speed, without start-up or writing.
        issues: The remarks and warnings of planning.

    Example:
        >>> tokbin.build("corpus/more", "data/prose", "tokenizer.json", dry_run=True).n_files
        3
    """

    n_files: int
    n_units: int
    input_bytes: int
    workers: int
    estimated_docs: int
    estimated_tokens: int
    estimated_bytes: int
    estimated_seconds: float
    issues: tuple[Issue, ...]


def estimate(plan: Plan, reader: UnitReader, encoder: Encoder, workers: int, issues: list[Issue]) -> Estimate:
    sizes = np.cumsum([unit.size for unit in plan.units])
    # Each trial stands for an equal share of the input's bytes.
    numbers = sizes.searchsorted((np.arange(UNITS_TRIED) + 0.5) * sizes[-1] / UNITS_TRIED).tolist()
    rates = {}
    for number in set(numbers):
        unit, began = plan.units[number], time.monotonic()
        n_docs = n_tokens = text_bytes = bytes_read = 0
        with closing(reader.batches(UnitFiles.of(plan, number))) as batches:
            for batch, bytes_read in batches:  # noqa: B007
                faults = list(filter(Skip.is_fault, batch.skips))
                if not n_docs and not len(batch.texts) and len(faults) > 100 and not unit.start:
                    raise nothing_usable(
                        plan.path_of(plan.files_of(unit)[faults[0].file]), faults[0], plan.settings
                    )
                n_docs, text_bytes = n_docs + len(batch.texts), text_bytes + len(batch.texts.joined)
                n_tokens += len(encoder.encode(batch.texts.data, batch.texts.offsets)[0])
                if text_bytes >= BYTES_TRIED or time.monotonic() - began > SECONDS_TRIED:
                    break
        rates[number] = np.array([n_docs, n_tokens, time.monotonic() - began]) / max(bytes_read, 1)

    docs, tokens, seconds = np.mean([rates[number] for number in numbers], axis=0) * sizes[-1]
    share_of_busiest = max(1 / workers, max(unit.size for unit in plan.units) / max(int(sizes[-1]), 1))
    return Estimate(
        n_files=len(plan.files),
        n_units=len(plan.units),
        input_bytes=int(sizes[-1]),
        workers=workers,
        estimated_docs=round(docs),
        estimated_tokens=round(tokens),
        estimated_bytes=round(tokens * plan.vocabulary.width + docs * 8),
        estimated_seconds=float(seconds * share_of_busiest),
        issues=tuple(issues),
    )
