"""Encoding alone: one core, text in memory, and a fresh process each time, so that caches start cold."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.build.bench import Bench
from benchmarks.build.contenders.in_memory import save_texts
from benchmarks.build.exactness import Expected, ask_oracle
from benchmarks.corpus import Part, cuts
from benchmarks.harness import MB
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import figure, print_table
from benchmarks.harness.venvs import GIGATOKEN, ORACLE, TOKENIZERS_1

OURS = "tokbin"
PEERS = {GIGATOKEN: "gigatoken_kernel", TOKENIZERS_1: "tokenizers1_kernel"}


@dataclass(frozen=True)
class Run:
    seconds: float
    checksums: np.ndarray


def measure(bench: Bench) -> list[str]:
    """Prints a table for each part, and returns the failures."""
    folder = bench.new_folder()
    parts = [cuts.sample(part, bench.sizes.kernel, folder).part for part in bench.parts]
    return [failure for part in parts for failure in _measure_part(bench, part)]


def _measure_part(bench: Bench, part: Part) -> list[str]:
    texts = bench.new_folder() / "texts"
    save_texts(part.texts(), texts)
    contenders = {OURS: partial(_encode, bench, [sys.executable], "tokbin_kernel", texts)}
    for peer, module in PEERS.items():
        contenders[peer.name] = partial(_encode, bench, peer.python(), module, texts)
    results = interleave(f"kernel, {part.name}", contenders, bench.rounds)
    oracle, oracle_rate = ask_oracle(bench, [part], with_eos=False)

    ours = Expected.everywhere(results[OURS][0].checksums)
    rates = {name: [part.n_text_bytes / MB / run.seconds for run in runs] for name, runs in results.items()}
    found = {name: [run.checksums for run in runs] for name, runs in results.items()}
    rows = [
        [
            name,
            summary(rates[name]),
            "" if name == OURS else ratio(rates[OURS], rates[name]),
            oracle.verdict(found[name]),
            "" if name == OURS else ours.verdict(found[name]),
        ]
        for name in results
    ]
    lead = ratio([median(rates[OURS])], [oracle_rate / MB])
    rows.append([f"{ORACLE.name} (sample, once)", figure(oracle_rate / MB), lead, "", ""])
    print_table(
        f"Kernel, one core: {part.name}, {figure(part.n_text_bytes / MB)} MB",
        ["encoder", "MB/s", "tokbin's lead", "ids against 0.23", "ids against tokbin"],
        rows,
    )
    problems = {ORACLE.name: oracle.problem(found[OURS]), "its first round": ours.problem(found[OURS])}
    return [f"kernel, {part.name}: tokbin against {what}: {why}" for what, why in problems.items() if why]


def _encode(bench: Bench, python: list[str], module: str, texts: Path) -> Run:
    with bench.job([texts], with_eos=False) as job:
        bench.run_contender(python, module, job, bench.cores[-1:])
        return Run(*job.read_report())
