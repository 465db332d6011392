"""What S3 costs a build in CPU, and whether a build and a Loader live through a minute's outage."""

import argparse
import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import corpus
from benchmarks.harness import MB, ROOT, BenchmarkError, loopback
from benchmarks.harness.processes import Finished, run
from benchmarks.harness.rounds import interleave, ratio, summary
from benchmarks.harness.s3 import BUCKET, seaweedfs
from benchmarks.harness.tables import figure, print_table
from tokbin.storage import locate

OUTAGE_SECONDS = 60
FAULTS = {"500s": "5xx", "resets": "reset", "silence": "silence"}
TOKBIN = ("-m", "tokbin")
# SeaweedFS 4.18 ignores CRC32, and so gets MD5. This sends it what a store that checks CRC32 would get.
TOKBIN_WITH_CRC32 = (
    "-c",
    "from tokbin.__main__ import main; from tokbin.storage.s3_upload import Target; "
    "Target.with_checksum = lambda _, send, echo: bool(send(True)); main()",
)
READ_BATCHES = """
import hashlib, sys, tokbin
digest = hashlib.sha256()
for batch in tokbin.Loader(tokbin.read_source(sys.argv[1]), 1024, 8, total_steps=40):
    digest.update(batch.tokens.tobytes())
print(digest.hexdigest())
"""


def s3(arguments: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    """Whole processes, start-up included. The server's CPU is not counted."""
    paths = [part.path for part in corpus.load(arguments.corpus)]
    megabytes = sum(path.stat().st_size for path in paths) / MB
    with tempfile.TemporaryDirectory(dir=scratch) as folder, seaweedfs(Path(folder)):

        def cpu_seconds(target: str, inputs: list[Any], program: tuple[str, str] = TOKBIN) -> float:
            finished = _build(target, inputs, tokenizer, loopback.environment(scratch), program=program)
            locate(target).delete_all()
            return finished.cpu_seconds

        stored = [_upload(path) for path in paths]
        runs = {
            "disk": partial(cpu_seconds, f"{folder}/out", paths),
            "S3, MD5": partial(cpu_seconds, f"{BUCKET}/out", stored),
            "S3, CRC32": partial(cpu_seconds, f"{BUCKET}/out", stored, TOKBIN_WITH_CRC32),
        }
        seconds = interleave("s3", runs, arguments.rounds)
    rows = [[name, summary(each), ratio(each, seconds["disk"])] for name, each in seconds.items()]
    print_table(f"A build of {megabytes:,.0f} MB", ["in and out", "CPU s", "times disk"], rows)


def outages(arguments: argparse.Namespace, scratch: Path, tokenizer: str) -> None:
    """All six at once, each behind a proxy of its own, which fails every request from the 40th on."""
    sys.path.append(str(ROOT / "tests"))
    from fault_proxy import FaultProxy  # type: ignore[import-not-found]

    path = min((part.path for part in corpus.load(arguments.corpus)), key=os.path.getsize)
    with tempfile.TemporaryDirectory(dir=scratch) as folder, seaweedfs(Path(folder)):
        stored, calm = _upload(path), loopback.environment(scratch)

        def build(name: str, environment: dict[str, str]) -> tuple[Finished, object]:
            target = locate(f"{BUCKET}/{name}")
            finished = _build(str(target), [stored], tokenizer, environment, "--unit-size=1M")
            files = (entry.name for entry in target.walk() if not entry.name.endswith("run.json"))
            return finished, {file: (target / file).read() for file in files}

        def read(_: str, environment: dict[str, str]) -> tuple[Finished, object]:
            finished = run([sys.executable, "-c", READ_BATCHES, f"{BUCKET}/calm"], None, environment)
            return finished, finished.stdout

        works = {"build": build, "Loader": read}
        expected = {name: work("calm", calm)[1] for name, work in works.items()}

        def disturbed(case: tuple[str, str]) -> list[str]:
            work, fault = case
            with FaultProxy(os.environ["AWS_ENDPOINT_URL"], rate=0) as proxy:
                proxy.script(None, times=38)
                proxy.script(lambda _: proxy.script(FAULTS[fault], seconds=OUTAGE_SECONDS), times=1)
                finished, result = works[work](fault, calm | {"AWS_ENDPOINT_URL": proxy.url})
            if result != expected[work] or finished.seconds < OUTAGE_SECONDS:
                raise BenchmarkError(f"the {work} gave other bytes after {fault}, or missed them")
            return [work, fault, f"{proxy.injected.total():,}", figure(finished.seconds), "equal"]

        with ThreadPoolExecutor(6) as pool:
            rows = list(pool.map(disturbed, product(works, FAULTS)))
    print_table(f"An outage of {OUTAGE_SECONDS} s", ["work", "outage", "requests failed", "s", "bytes"], rows)


def _upload(path: Path) -> str:
    stored = locate(f"{BUCKET}/in/{path.name}")
    stored.copy_from(locate(path), path.stat().st_size)
    return str(stored)


def _build(
    target: str,
    inputs: list[Any],
    tokenizer: str,
    environment: dict[str, str],
    *options: str,
    program: tuple[str, str] = TOKBIN,
) -> Finished:
    command = [sys.executable, *program, "build", target, "--json", "--tokenizer", tokenizer, *options]
    finished = run(
        [*command, "--executor=threads", *(f"--from={each}" for each in inputs)], None, environment
    )
    if not json.loads(finished.stdout)["result"]["stats"]["n_docs"]:
        raise BenchmarkError(f"{target} is empty")
    return finished
