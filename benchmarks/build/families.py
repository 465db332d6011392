"""The kernel beside its peers, for each family of tokenizers."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.build.bench import Bench
from benchmarks.build.encoders import OURS, PEERS, REFERENCE, as_input
from benchmarks.build.exactness import ask_oracle
from benchmarks.build.job import Report
from benchmarks.corpus import Part, cuts
from benchmarks.families import FAMILIES, Family
from benchmarks.harness import MB
from benchmarks.harness.forks import ForkFailed
from benchmarks.harness.rounds import interleave, ratio
from benchmarks.harness.tables import figure, print_table

Inputs = dict[Part, Path]
Results = dict[Part, dict[str, list[Report]]]
"""For each part and encoder, a report a round."""


def measure(bench: Bench) -> list[str]:
    """Prints the table and its notes, and returns the failures."""
    # The dictionary tells nothing that the prose does not, and there are many families to get through.
    parts = [part for part in bench.parts if part.name != "english"] or bench.parts

    @cache
    def inputs(n_text_bytes: float) -> Inputs:
        samples = [cuts.sample(part, n_text_bytes, bench.new_folder()).part for part in parts]
        return {sample: as_input(bench, sample.texts()) for sample in samples}

    rows, notes, failures = [], [], []
    for family in bench.families or FAMILIES.values():
        texts = inputs(bench.sizes.sentencepiece if family.is_sentencepiece else bench.sizes.family)
        results, problems = _measure_family(bench.with_family(family), family, texts)
        notes += [f"{family.name}: {name}: {problem}" for name, problem in problems.items()]
        if OURS.name in problems:
            failures.append(f"families, {family.name}: {problems[OURS.name]}")
        if results:
            rows.append(_row(family, results))

    encoders = " / ".join(encoder.name.split()[0] for encoder in [OURS, *PEERS])
    header = ["family", "MB of text", *(part.name for part in parts), f"load, s: {encoders}"]
    print_table("Families, one core: tokbin's MB/s, and its lead over the fastest peer", header, rows)
    print("\n* The family's own pipeline over another's vocabulary.")
    print(*notes or [f"Every encoder's ids equal those of {REFERENCE.name} on the samples."], sep="\n")
    return failures


def _measure_family(bench: Bench, family: Family, inputs: Inputs) -> tuple[Results, dict[str, str]]:
    """The results, if tokbin took the file, and what is wrong with any encoder."""
    problems: dict[str, str] = {}
    results: Results = {}
    with ExitStack() as stack:
        loaded: dict[str, Callable[[Path], Report]] = {}
        for encoder in [OURS, *PEERS]:
            try:
                loaded[encoder.name] = stack.enter_context(encoder.loaded(bench))
            except ForkFailed as error:
                problems[encoder.name] = f"refuses the file: {error}"
                if encoder is OURS:
                    return {}, problems
        for part, texts in inputs.items():
            runs = {name: partial(encode, texts) for name, encode in loaded.items()}
            results[part] = interleave(f"{family.name}, {part.name}", runs, bench.rounds)

    oracle, _ = ask_oracle(bench, list(inputs), with_eos=False, n_text_bytes=bench.sizes.oracle / 4)
    for name in loaded:
        rounds = zip(*(reports[name] for reports in results.values()), strict=True)
        found = [np.concatenate([report.checksums for report in reports]) for reports in rounds]
        if problem := oracle.problem(found):
            problems[name] = f"against {REFERENCE.name}, {problem}"
    return results, problems


def _row(family: Family, results: Results) -> list[str]:
    cells = []
    for part, reports in results.items():
        rates = {
            name: [part.n_text_bytes / MB / run.seconds for run in runs] for name, runs in reports.items()
        }
        ours = rates.pop(OURS.name)
        cells.append(figure(median(ours)))
        if rates:
            faster = max(rates, key=lambda name: median(rates[name]))
            cells[-1] += f", {ratio(ours, rates[faster])} {faster.split()[0]}"
    loads = {name: f"{runs[0].load_seconds:.2f}" for name, runs in next(iter(results.values())).items()}
    return [
        family.name + ("*" if family.borrows else ""),
        figure(sum(part.n_text_bytes for part in results) / MB),
        *cells,
        " / ".join(loads.get(encoder.name, "-") for encoder in [OURS, *PEERS]),
    ]
