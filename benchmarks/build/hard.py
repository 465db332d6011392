"""The kernel's time and memory on the text that is worst for it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.build import hard_texts
from benchmarks.build.bench import Bench
from benchmarks.build.encoders import OURS, REFERENCE, as_input
from benchmarks.build.job import Report
from benchmarks.families import FAMILIES
from benchmarks.harness import MB, say
from benchmarks.harness.forks import ForkFailed
from benchmarks.harness.tables import figure, print_table

DEFAULT_FAMILIES = ["gpt2", "llama3", "llama4", "qwen2", "deepseek", "mistral"]
MAX_TIME_RATIO = 30
"""For ten times the text: linear time gives 10, and quadratic 100."""
MAX_GROWTH_BYTES = 32 * MB
"""For ten times the distinct words."""


@dataclass(frozen=True)
class Case:
    name: str
    whole: Path
    tenth: Path | None = None
    is_flat: bool = False
    """Whether the whole must take no more memory than the tenth."""


def measure(bench: Bench) -> list[str]:
    """Prints the table, and returns the failures."""
    size = int(bench.sizes.hard)
    tenths = [make(size // 10) for make in hard_texts.UNBROKEN.values()]
    sample = as_input(bench, tenths)
    cases = _cases(bench, size, tenths)

    columns, failures = {}, []
    for family in bench.families or [FAMILIES[name] for name in DEFAULT_FAMILIES]:
        family_bench = bench.with_family(family)
        try:
            with OURS.loaded(family_bench) as encode:
                outcomes = [_measure_case(family.name, case, encode, bench.rounds) for case in cases]
                found = encode(sample).checksums
        except ForkFailed as error:
            failures.append(f"hard, {family.name}: {error}")
            continue
        columns[family.name] = [cell for cell, _ in outcomes]
        problems = [f"{case.name}: {why}" for case, (_, why) in zip(cases, outcomes, strict=True) if why]
        agrees = found == REFERENCE.once(family_bench, sample).checksums
        wrong = [name for name, same in zip(hard_texts.UNBROKEN, agrees, strict=True) if not same]
        problems += [f"{name}: the ids are not those of {REFERENCE.name}" for name in wrong]
        failures += [f"hard, {family.name}: {problem}" for problem in problems]

    print_table(
        "Hard text, one core: seconds, times the seconds of a tenth of it, and peak MB with the ids",
        ["text", *columns],
        zip([case.name for case in cases], *columns.values(), strict=True),
    )
    return failures


def _cases(bench: Bench, size: int, tenths: list[str]) -> list[Case]:
    cases = [
        Case(f"{name}, {size // MB} MB", as_input(bench, [make(size)]), as_input(bench, [tenth]))
        for (name, make), tenth in zip(hard_texts.UNBROKEN.items(), tenths, strict=True)
    ]
    part = next((part for part in bench.parts if part.name == "prose"), bench.parts[0])
    huge = 20 * size
    words = [as_input(bench, hard_texts.distinct_words(n_bytes)) for n_bytes in (10 * size, size)]
    return [
        *cases,
        Case(
            f"one document of {part.name}, {huge // MB} MB",
            as_input(bench, [hard_texts.one_document(part, huge)]),
        ),
        Case(f"one character, {huge // MB} MB", as_input(bench, ["a" * huge])),
        Case(f"distinct words, {size // MB} MB", words[1]),
        Case(f"distinct words, {10 * size // MB} MB", words[0], words[1], is_flat=True),
    ]


def _measure_case(family: str, case: Case, encode: Callable[[Path], Report], rounds: int) -> tuple[str, str]:
    """The table's cell, and what is wrong, if anything."""

    def best(texts: Path) -> Report:
        runs = [encode(texts)]
        while len(runs) < rounds and runs[0].seconds < 1:  # only short runs are at the mercy of noise
            runs.append(encode(texts))
        return min(runs, key=lambda run: run.seconds)

    say(f"hard, {family}: {case.name}")
    try:
        whole = best(case.whole)
        tenth = best(case.tenth) if case.tenth else None
    except ForkFailed as error:
        return "failed", str(error)
    seconds, peak = f"{figure(whole.seconds)} s", f"{whole.peak_bytes // MB:,} MB"
    if not tenth:
        return f"{seconds}, {peak}", ""
    ratio, growth = whole.seconds / tenth.seconds, whole.peak_bytes - tenth.peak_bytes
    cell = f"{seconds}, {ratio:.0f}x, {peak}"
    if ratio > MAX_TIME_RATIO:
        return cell, f"took {ratio:.0f} times as long as a tenth of it; the limit is {MAX_TIME_RATIO}"
    if case.is_flat and growth > MAX_GROWTH_BYTES:
        return cell, f"took {growth // MB} MB more than a tenth of it; the limit is {MAX_GROWTH_BYTES // MB}"
    return cell, ""
