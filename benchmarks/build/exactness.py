"""Checks the ids of timed runs: against tokenizers 0.23 on a sample, and against tokbin on all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.build.bench import Bench
from benchmarks.build.encoders import REFERENCE, as_input
from benchmarks.corpus import Part, cuts
from benchmarks.harness import say


@dataclass(frozen=True)
class Expected:
    """The checksums that some of an input's documents should have."""

    n_docs: int
    positions: np.ndarray
    checksums: np.ndarray

    @classmethod
    def everywhere(cls, checksums: np.ndarray) -> "Expected":
        return cls(len(checksums), np.arange(len(checksums)), checksums)

    def problem(self, runs: Iterable[np.ndarray]) -> str | None:
        """What is wrong with the first of the runs that is wrong."""
        for found in runs:
            if len(found) != self.n_docs:
                return f"{len(found):,} documents, not {self.n_docs:,}"
            wrong = self.positions[found[self.positions] != self.checksums]
            if len(wrong):
                return f"{len(wrong):,} of {len(self.positions):,} differ, first document {wrong[0]}"
        return None

    def verdict(self, runs: Iterable[np.ndarray]) -> str:
        return self.problem(runs) or f"equal in {len(self.positions):,}"


def ask_oracle(
    bench: Bench, parts: Sequence[Part], *, with_eos: bool, n_text_bytes: float | None = None
) -> tuple[Expected, float]:
    """Its ids for a sample of each of the parts, read as one input; and its bytes a second on one core."""
    say(f"{REFERENCE.name}: a sample of {', '.join(part.name for part in parts)}")
    folder = bench.new_folder()
    samples = [cuts.sample(part, n_text_bytes or bench.sizes.oracle, folder) for part in parts]
    texts = as_input(bench, (text for sample in samples for text in sample.part.texts()))
    report = REFERENCE.once(bench, texts, with_eos=with_eos)

    n_docs = sum(part.n_docs for part in parts)
    rate = sum(sample.part.n_text_bytes for sample in samples) / report.seconds
    return Expected(n_docs, cuts.positions_in_whole(parts, samples), report.checksums), rate
