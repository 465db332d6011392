"""Encoding alone: one core, text in memory, and a fresh process each time, so that caches start cold."""

from functools import partial
from statistics import median

from benchmarks.build.bench import Bench
from benchmarks.build.encoders import OURS, PEERS, REFERENCE, as_input
from benchmarks.build.exactness import Expected, ask_oracle
from benchmarks.corpus import Part, cuts
from benchmarks.harness import MB
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import figure, print_table


def measure(bench: Bench) -> list[str]:
    """Prints a table for each part, and returns the failures."""
    folder = bench.new_folder()
    parts = [cuts.sample(part, bench.sizes.kernel, folder).part for part in bench.parts]
    return [failure for part in parts for failure in _measure_part(bench, part)]


def _measure_part(bench: Bench, part: Part) -> list[str]:
    texts = as_input(bench, part.texts())
    contenders = {encoder.name: partial(encoder.once, bench, texts) for encoder in [OURS, *PEERS]}
    results = interleave(f"kernel, {part.name}", contenders, bench.rounds)
    oracle, oracle_rate = ask_oracle(bench, [part], with_eos=False)

    ours = Expected.everywhere(results[OURS.name][0].checksums)
    rates = {name: [part.n_text_bytes / MB / run.seconds for run in runs] for name, runs in results.items()}
    found = {name: [run.checksums for run in runs] for name, runs in results.items()}
    rows = [
        [
            name,
            summary(rates[name]),
            "" if name == OURS.name else ratio(rates[OURS.name], rates[name]),
            oracle.verdict(found[name]),
            "" if name == OURS.name else ours.verdict(found[name]),
        ]
        for name in results
    ]
    lead = ratio([median(rates[OURS.name])], [oracle_rate / MB])
    rows.append([f"{REFERENCE.name} (sample, once)", figure(oracle_rate / MB), lead, "", ""])
    print_table(
        f"Kernel, one core: {part.name}, {figure(part.n_text_bytes / MB)} MB",
        ["encoder", "MB/s", "tokbin's lead", "ids against 0.23", "ids against tokbin"],
        rows,
    )
    problems = {
        REFERENCE.name: oracle.problem(found[OURS.name]),
        "its first round": ours.problem(found[OURS.name]),
    }
    return [f"kernel, {part.name}: tokbin against {what}: {why}" for what, why in problems.items() if why]
