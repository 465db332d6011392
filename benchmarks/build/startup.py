"""Builds as whole processes, where starting up is much of the time, with and without the tokenizer cache."""

import math
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.build import writers
from benchmarks.build.bench import Bench
from benchmarks.build.exactness import Expected
from benchmarks.build.vocabulary import Vocabulary
from benchmarks.corpus import cuts
from benchmarks.families import FAMILIES
from benchmarks.harness import MB, loopback
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import figure, print_table

SIZES = (1 * MB, 68 * MB, 400 * MB)
LARGE = ("llama3", "llama4")
PEER = writers.FAST_PEERS[0]


def measure(bench: Bench) -> list[str]:
    """Prints the table, and returns the failures."""
    vocabularies = {bench.vocabulary.name: bench.vocabulary}
    vocabularies |= {name: Vocabulary.load(str(FAMILIES[name].path()), "<|end_of_text|>") for name in LARGE}
    rows, failures = [], []
    for size in SIZES:
        parts = [sample.part for sample in cuts.samples(bench.parts, size, bench.new_folder())]
        n_text_bytes = sum(part.n_text_bytes for part in parts)
        files = cuts.split(parts, math.ceil(n_text_bytes / bench.file_bytes), bench.new_folder())
        for name, vocabulary in vocabularies.items():
            own = replace(bench, vocabulary=vocabulary)
            builds = {
                "first": partial(_first_build, own, files),
                "ours": partial(writers.tokbin_build, own, files, "auto"),
                "theirs": partial(PEER.build, own, files),
            }
            results = interleave(f"startup, {figure(size / MB)} MB, {name}", builds, 2 * bench.rounds - 1)
            first, ours, theirs = ([run.process_seconds for run in runs] for runs in results.values())
            seconds = map(summary, (first, ours, theirs))
            rows.append([name, figure(n_text_bytes / MB), *seconds, ratio(theirs, ours)])
            expected = Expected.everywhere(results["theirs"][0].checksums)
            if problem := expected.problem(run.checksums for run in results["first"] + results["ours"]):
                failures.append(f"startup: {name}: against {PEER.peer.name}: {problem}")
    header = [
        "vocabulary",
        "MB of text",
        "first run, s",
        "later runs, s",
        f"{PEER.peer.name}, s",
        "tokbin's lead",
    ]
    print_table(f"Builds as whole processes, {len(bench.cores)} cores", header, rows)
    return failures


def _first_build(bench: Bench, files: list[Path]) -> writers.Run:
    """With an empty tokenizer cache. It is filled again for the run that follows, in whichever order."""
    shutil.rmtree(loopback.environment(bench.scratch)["TOKBIN_CACHE"], ignore_errors=True)
    return writers.tokbin_build(bench, files, "auto")
