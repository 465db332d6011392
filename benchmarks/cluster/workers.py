"""What a second actor gains, what a private Ray costs, and what a file costs."""

import argparse
import json
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks import corpus
from benchmarks.harness import MB, loopback, machine
from benchmarks.harness.processes import Finished, run
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import figure, print_table

IN_MEMORY = "/dev/shm"
TOKBIN = (sys.executable, "-m", "tokbin")
CHARACTERS_A_FILE = 300
BARE_RAY = """
import ray
class Actor:
    def call(self): pass
ray.init(address="local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=256 << 20)
actor = ray.remote(Actor).remote()
ray.get(actor.call.remote())
ray.shutdown()
"""


def _build(
    scratch: Path,
    flags: list[str],
    cores: int = 2,
    below: str | None = None,
    program: tuple[str, ...] = TOKBIN,
) -> Finished:
    with tempfile.TemporaryDirectory(dir=below or scratch) as out:
        command = [*program, "build", out, "--json", *flags]
        return run(command, machine.choose_cores(cores), loopback.environment(scratch))


def _corpus_flags(arguments: argparse.Namespace, tokenizer: str) -> list[str]:
    return [f"--tokenizer={tokenizer}", *(f"--from={part.path}" for part in corpus.load(arguments.corpus))]


def actors(arguments: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    """Each actor gets one core, Ray's own processes included: on two, a lone actor would use both."""
    flags = [*_corpus_flags(arguments, tokenizer), "--executor=ray"]

    def rate(count: int, below: str | None) -> float:
        result = json.loads(_build(scratch, [*flags, f"--workers={count}"], count, below).stdout)["result"]
        return float(result["stats"]["n_text_bytes"] / MB / result["work_seconds"])

    rows = []
    for place, below in {"on disk": None, "in memory": IN_MEMORY}.items():
        runs = {"one": partial(rate, 1, below), "two": partial(rate, 2, below)}
        one, two = interleave(f"actors, shards {place}", runs, arguments.rounds).values()
        rows.append([place, summary(one), summary(two), ratio(two, one)])
    header = ["shards", "one, MB/s", "two, MB/s", "two over one"]
    print_table("Ray actors, a core each, start-up aside", header, rows)


def private_ray(arguments: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    flags, environment = _corpus_flags(arguments, tokenizer), loopback.environment(scratch)
    runs = {
        "the build on threads": lambda: _build(scratch, [*flags, "--executor=threads"]).seconds,
        "a bare Ray": lambda: (
            run([sys.executable, "-c", BARE_RAY], machine.choose_cores(2), environment).seconds
        ),
        "the build on Ray": lambda: _build(scratch, [*flags, "--executor=ray"]).seconds,
    }
    seconds = interleave("private Ray", runs, arguments.rounds)
    threads, bare, on_ray = seconds.values()
    both = list(map(sum, zip(threads, bare, strict=True)))
    rows = [[name, summary(each), ratio(each, both)] for name, each in seconds.items()]
    print_table("A private Ray, as whole processes", ["run", "s", "over the first two together"], rows)
    beyond = median(ours - theirs for ours, theirs in zip(on_ray, both, strict=True))
    print(f"\nThe build on Ray less the first two: {beyond:+.2f} s")


def tiny_files(arguments: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    programs = {"this": TOKBIN} | ({"other": (arguments.other,)} if arguments.other else {})
    with open(corpus.load(arguments.corpus)[0].path, "rb") as lines:
        text = "".join(json.loads(line)["text"] for line in islice(lines, 1000))
    rows = []
    for suffix in (".txt", ".jsonl"):
        with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
            for number in range(arguments.files):
                own = text[(at := number * CHARACTERS_A_FILE % len(text)) : at + CHARACTERS_A_FILE]
                (path := Path(folder, str(number // 1000), f"{number}{suffix}")).parent.mkdir(exist_ok=True)
                path.write_text(own if suffix == ".txt" else json.dumps({"text": own}) + "\n", "utf-8")
            flags = [f"--tokenizer={tokenizer}", f"--from={folder}", "--executor=threads"]
            runs = {
                name: partial(_build, scratch, flags, program=program) for name, program in programs.items()
            }
            finished = interleave(f"tiny {suffix} files", runs, arguments.rounds)
        cpu = {name: [each.cpu_seconds for each in finished[name]] for name in programs}
        for name in programs:
            wall = median(each.seconds for each in finished[name])
            share = ratio(cpu[name], cpu.get("other", cpu[name]))
            rows.append(
                [f"{suffix}, {name}", figure(wall), figure(median(cpu[name]) / arguments.files * 1e6), share]
            )
    header = ["files, tokbin", "s", "CPU µs a file", "over the other's"]
    print_table(f"{arguments.files:,} tiny files on threads, as whole processes", header, rows)
