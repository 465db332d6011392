"""How a second actor pays, what the driver costs at scale, and the chaos test over many seeds."""

import argparse
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks import corpus
from benchmarks.cluster.s3 import outages, s3
from benchmarks.harness import MB, ROOT, WORK, BenchmarkError, loopback, machine, say
from benchmarks.harness.processes import run
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import figure, print_table

IN_MEMORY = "/dev/shm"


def actors(arguments: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    """Each actor gets one core, Ray's own processes included: on two, a lone actor would use both."""
    parts = corpus.load(arguments.corpus)

    def build(count: int) -> float:
        with tempfile.TemporaryDirectory(dir=scratch) as out:
            command = [sys.executable, "-m", "tokbin", "build", out, "--json", "--tokenizer", tokenizer]
            command += [f"--from={part.path}" for part in parts] + ["--executor=ray", f"--workers={count}"]
            result = json.loads(
                run(command, machine.choose_cores(count), loopback.environment(scratch)).stdout
            )
        return float(result["result"]["stats"]["n_text_bytes"] / MB / result["result"]["work_seconds"])

    rates = interleave("actors", {"one": partial(build, 1), "two": partial(build, 2)}, arguments.rounds)
    rows = [[name, summary(each), ratio(each, rates["one"])] for name, each in rates.items()]
    print_table("Ray actors, a core each, start-up aside", ["actors", "MB/s", "times one"], rows)


def driver(_: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    cases = [
        *((1, units, "threads", 2) for units in (10_000, 100_000)),
        *((files, 0, "threads", 2) for files in (100_000, 1_000_000)),
        (1, 10_000, "ray", 2),
        (1, 10_000, "ray", 1000),
    ]
    rows = []
    for n_files, n_units, executor, workers in cases:
        say(f"driver: {n_files:,} file(s), {executor}, {workers} workers")
        with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
            _make_inputs(Path(folder, "in"), n_files, 4096 * n_units or 40)
            command = [sys.executable, "-m", "benchmarks.cluster.idle", folder, tokenizer, executor]
            printed = run([*command, str(workers)], None, loopback.environment(scratch)).stdout
        units, wall, cpu, peak = map(float, printed.split()[-4:])
        name = f"{executor}, {workers:,} workers"
        say(f"  {wall:.1f} s")
        rows.append([name, f"{n_files:,}", f"{units:,.0f}", figure(wall), figure(cpu), figure(peak / MB)])
    print_table(
        "The driver, with work that does nothing", ["run", "files", "units", "s", "CPU s", "peak MB"], rows
    )


def _make_inputs(folder: Path, n_files: int, size: int) -> None:
    for number in range(n_files):
        if number % 1000 == 0:
            (part := folder / f"part-{number // 1000:04d}").mkdir(parents=True)
        with open(f"{part}/{number:07d}.jsonl", "wb", buffering=0) as file:
            file.truncate(size)


def chaos(arguments: argparse.Namespace, scratch: Path, _: str) -> None:
    """The test itself, since it has the cluster, the S3 server and the comparison."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        str(ROOT / "tests/write/executors/test_nodes.py"),
        "-k",
        "zombie",
    ]
    printed = run(command, None, {"CHAOS_SEEDS": arguments.seeds}).stdout
    print("\n" + "\n".join(printed.splitlines()[-4:]))


def main() -> None:
    sections = {section.__name__: section for section in (actors, driver, chaos, s3, outages)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(sections)}; all by default"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", default="50", help="how many, or FIRST:STOP")
    parser.add_argument("--corpus", type=Path, default=corpus.DEFAULT_FOLDER)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - sections.keys():
        parser.error(f"no section {min(unknown)}")
    tokenizer = os.fspath(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    print(machine.describe())
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        for name in arguments.sections or sections:
            sections[name](arguments, Path(scratch), tokenizer)


try:
    main()
except BenchmarkError as error:
    sys.exit(f"error: {error}")
