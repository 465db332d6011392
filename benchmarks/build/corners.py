"""Builds on other paths than plain JSONL's: short rows of Parquet, a holdout, one compressed file."""

import hashlib
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.build import stages
from benchmarks.build.bench import Bench
from benchmarks.build.spellings import PLAIN, SPELLINGS
from benchmarks.build.workloads import SHORT_CHARACTERS
from benchmarks.corpus import cuts
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import print_table

ONE_CPU = {"workers": 1}
# The format, the options of the build, and the case that it is compared with.
CASES: dict[str, tuple[str, dict[str, Any], str]] = {
    "JSONL": (PLAIN, ONE_CPU, "JSONL"),
    "JSONL, `--valid 0.01`": (PLAIN, ONE_CPU | {"valid": 0.01}, "JSONL"),
    "Parquet": ("Parquet, snappy", ONE_CPU, "JSONL"),
    "one .zst, one worker": ("JSONL, zstd", ONE_CPU, "one .zst, one worker"),
    "one .zst, all cores": ("JSONL, zstd", {}, "one .zst, one worker"),
}


def measure(bench: Bench) -> list[str]:
    """Prints the table, and returns the failures."""
    samples = cuts.samples(bench.parts, bench.sizes.workloads, bench.new_folder())
    whole = (text for sample in samples for text in sample.part.texts())
    texts = [
        text[at : at + SHORT_CHARACTERS] for text in whole for at in range(0, len(text), SHORT_CHARACTERS)
    ]
    paths = {name: bench.new_folder() / SPELLINGS[name].file_name for name, _, _ in CASES.values()}
    for name, path in paths.items():
        path.write_bytes(SPELLINGS[name].write(texts))
    runs = {case: partial(_build, bench, paths[name], options) for case, (name, options, _) in CASES.items()}
    results = interleave("corners", runs, bench.rounds)

    rows, failures = [], []
    for case, (_, options, other) in CASES.items():
        rates, other_rates = ([costs.rate for costs, _ in results[name]] for name in (case, other))
        outside = [costs.outside for costs, _ in results[case]]
        rows.append([case, summary(outside), summary(rates), f"{ratio(rates, other_rates)} of {other}"])
        if "valid" not in options and {digest for _, digest in results[case]} != {results["JSONL"][0][1]}:
            failures.append(f"corners: {case}: its shards differ from those of plain JSONL")
    header = ["input", "CPU outside the kernel, ms a MB", "MB/s", "speed"]
    print_table(f"Documents of {SHORT_CHARACTERS} characters in one unit, start-up aside", header, rows)
    return failures


def _build(bench: Bench, path: Path, options: dict[str, Any]) -> tuple[stages.Costs, str]:
    with tempfile.TemporaryDirectory(dir=bench.scratch) as out:
        costs = stages.build(bench, out, bench.vocabulary.path, [path], unit_size="1T", **options)
        digest = hashlib.sha256()
        for shard in [*sorted(Path(out).rglob("*.bin")), *sorted(Path(out).rglob("*.ends"))]:
            digest.update(shard.read_bytes())
    return costs, digest.hexdigest()
