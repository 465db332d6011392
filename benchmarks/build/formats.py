"""The same text in each input format, on one core: reading alone, and the whole build."""

import hashlib
import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.build.bench import Bench
from benchmarks.build.spellings import PLAIN, SPELLINGS, Spelling
from benchmarks.build.writers import run_tokbin
from benchmarks.corpus import cuts
from benchmarks.harness import MB
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.tables import figure, print_table

PARTS = ("english", "prose")
SLOW_STEP = 8  # a slow format gets one document in this many
PLAIN_SAMPLE = "JSONL, the smaller sample"


@dataclass(frozen=True)
class Run:
    read_rate: float
    build_rate: float
    digest: str


def measure(bench: Bench) -> list[str]:
    """Prints the table, and returns the failures."""
    bench, texts = replace(bench, cores=bench.cores[:1]), _texts(bench)
    # A build starts with cold caches, so a smaller sample is compared with JSONL of its own size.
    spellings = SPELLINGS | {PLAIN_SAMPLE: replace(SPELLINGS[PLAIN], is_slow=True)}
    spellings = dict(sorted(spellings.items(), key=lambda item: item[1].is_slow))
    runs, megabytes = {}, {}
    for name, spelling in spellings.items():
        own = texts[::SLOW_STEP] if spelling.is_slow else texts
        path = bench.new_folder() / spelling.file_name
        path.write_bytes(spelling.write(own))
        megabytes[name] = sum(len(text.encode()) for text in own) / MB
        runs[name] = partial(_run, bench, path, spelling, megabytes[name])
    results = interleave("formats", runs, bench.rounds)

    rows, failures = [], []
    for name, spelling in spellings.items():
        plain = results[PLAIN_SAMPLE if spelling.is_slow else PLAIN]
        row = [name, figure(megabytes[name])]
        for rate in ("read_rate", "build_rate"):
            ours, theirs = ([getattr(run, rate) for run in each] for each in (results[name], plain))
            row += [summary(ours), ratio(ours, theirs)]
        is_same = all(run.digest == plain[0].digest for run in results[name])
        rows.append([*row, "same" if is_same else "DIFFER"])
        if not is_same:
            failures.append(f"formats: {name}: its shards differ from those of plain JSONL")
    header = ["format", "MB of text", "reading, MB/s", "of JSONL's", "build, MB/s", "of JSONL's", "shards"]
    print_table(
        "Input formats, one core; start-up aside, but a build's time includes importing pyarrow", header, rows
    )
    return failures


def _texts(bench: Bench) -> list[str]:
    """Without the line ends that CSV and separated text would not give back."""
    parts = [part for part in bench.parts if part.name in PARTS] or bench.parts
    samples = cuts.samples(parts, bench.sizes.formats, bench.new_folder())
    return [text.replace("\r", "").strip("\n\ufeff") for sample in samples for text in sample.part.texts()]


def _run(bench: Bench, path: Path, spelling: Spelling, megabytes: float) -> Run:
    reader = [sys.executable, "-m", "benchmarks.build.contenders.tokbin_reader"]
    read_seconds = float(bench.run([*reader, str(path), json.dumps(spelling.settings)]).stdout)
    # One unit, since formats are cut into units at different documents.
    flags = ["--unit-size=1T", *(f"--{name}={value}" for name, value in spelling.settings.items())]
    with bench.job([path], with_eos=True) as job:
        _, result = run_tokbin(bench, job, "threads", 1, flags)
        digest = hashlib.sha256()
        for suffix in ("bin", "ends"):
            for shard in sorted(Path(job.out).rglob(f"*.{suffix}")):
                digest.update(shard.read_bytes())
    return Run(megabytes / read_seconds, megabytes / result["work_seconds"], digest.hexdigest())
