"""Smaller pieces of a corpus part: an even sample of it, or all of it in several files."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.corpus import Part, write_part


@dataclass(frozen=True)
class Sample:
    part: Part
    positions: Sequence[int]
    """Where each of its documents stands in the part that it was drawn from."""


def sample(part: Part, n_text_bytes: float, folder: Path) -> Sample:
    """About that much text, in whole documents drawn evenly from the part's whole length."""
    if n_text_bytes >= part.n_text_bytes:
        return Sample(part, range(part.n_docs))
    share = n_text_bytes / part.n_text_bytes
    positions: list[int] = []

    def draw(longest: float) -> Iterator[str]:
        allowance = 0.0
        with part.path.open("rb") as lines:
            for position, line in enumerate(lines):
                # Deciding before the line adds to the allowance keeps long documents from being favoured.
                if allowance >= 0 and len(line) <= longest:
                    allowance -= len(line)
                    positions.append(position)
                    yield json.loads(line)["text"]
                allowance += share * len(line)

    # Linux has generated headers of 20 MB, and one of them would be a small sample's whole content.
    typical_line = part.path.stat().st_size / part.n_docs
    longest = max(n_text_bytes / 8, typical_line)
    return Sample(write_part(folder / part.path.name, draw(longest)), positions)


def samples(parts: Sequence[Part], n_text_bytes: float, folder: Path) -> list[Sample]:
    """That much text in all, with each part in proportion."""
    share = n_text_bytes / sum(part.n_text_bytes for part in parts)
    return [sample(part, share * part.n_text_bytes, folder) for part in parts]


def positions_in_whole(parts: Sequence[Part], samples: Sequence[Sample]) -> np.ndarray:
    """Where the documents of a sample of each part stand, once the parts are put end to end."""
    starts = np.cumsum([0, *(part.n_docs for part in parts[:-1])])
    return np.concatenate(
        [start + np.array(each.positions) for start, each in zip(starts, samples, strict=True)]
    )


def split(parts: Sequence[Part], n_files: int, folder: Path) -> list[Path]:
    """The parts' documents, in order, in files of about equal size whose names sort in that order."""
    file_bytes = math.ceil(sum(part.path.stat().st_size for part in parts) / n_files)
    lines = _lines(parts)
    paths: list[Path] = []
    for first_line in lines:
        paths.append(folder / f"{len(paths):05}.jsonl")
        with paths[-1].open("wb") as file:
            written = file.write(first_line)
            while written < file_bytes and (line := next(lines, None)):
                written += file.write(line)
    return paths


def _lines(parts: Sequence[Part]) -> Iterator[bytes]:
    for part in parts:
        with part.path.open("rb") as file:
            yield from file
