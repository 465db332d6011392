"""Where a build's CPU time goes, from plain JSONL to disk, with start-up aside."""

import json
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.build.bench import Bench
from benchmarks.corpus import cuts
from benchmarks.harness import MB
from benchmarks.harness.rounds import interleave, summary
from benchmarks.harness.tables import print_table

STAGES = ("read", "parse", "hash", "write")


@dataclass(frozen=True)
class Costs:
    rate: float
    """MB/s."""
    cpu: dict[str, float]
    """Milliseconds a MB, for each stage and for all."""

    @property
    def outside(self) -> float:
        return self.cpu["all"] - self.cpu["kernel"]


def build(bench: Bench, target: str, tokenizer: Path, inputs: Sequence[object], **options: object) -> Costs:
    command = [sys.executable, "-m", "benchmarks.build.contenders.tokbin_stages", json.dumps(options)]
    command += map(str, [target, tokenizer, *inputs])
    report = json.loads(bench.run(command).stdout)
    megabytes = report["n_text_bytes"] / MB
    cpu = {stage: 1000 * seconds / megabytes for stage, seconds in report["cpu"].items()}
    return Costs(megabytes / report["seconds"], cpu)


def measure(bench: Bench) -> list[str]:
    parts = [sample.part for sample in cuts.samples(bench.parts, bench.sizes.files, bench.new_folder())]
    n_files = math.ceil(sum(part.n_text_bytes for part in parts) / bench.file_bytes)
    files = cuts.split(parts, n_files, bench.new_folder())

    def once() -> Costs:
        with tempfile.TemporaryDirectory(dir=bench.scratch) as out:
            return build(bench, out, bench.vocabulary.path, files)

    runs = interleave("stages", {"tokbin": once}, bench.rounds)["tokbin"]
    rows = {stage: [run.cpu[stage] for run in runs] for stage in ("kernel", *STAGES)}
    rows["the rest"] = [run.outside - sum(run.cpu[stage] for stage in STAGES) for run in runs]
    rows["all but the kernel"] = [run.outside for run in runs]
    title = f"CPU time of a build, user and system, on {len(bench.cores)} threads"
    print_table(title, ["stage", "ms a MB"], [[stage, summary(each)] for stage, each in rows.items()])
    return []
