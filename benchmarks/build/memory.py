"""A worker's peak resident memory, at an input and at ten times that input."""

import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.build.bench import Bench
from benchmarks.build.writers import run_tokbin
from benchmarks.corpus import Part, cuts
from benchmarks.harness import MB, say
from benchmarks.harness.tables import figure, print_table

LIMIT_BYTES = 600 * MB
WORKERS = {"threads": "the whole process, with one thread", "ray": "a Ray actor"}


def measure(bench: Bench) -> list[str]:
    """Prints the table, and returns the failures."""
    # One big file, as memory that grows with a file's size would hide behind many small ones.
    largest = max(bench.parts, key=lambda part: part.n_text_bytes)
    large = cuts.sample(largest, bench.sizes.files, bench.new_folder()).part
    small = cuts.sample(large, large.n_text_bytes / 10, bench.new_folder()).part
    small = _with_longest_document(small, large)

    rows, failures = [], []
    for executor, worker in WORKERS.items():
        peaks = [_peak_bytes(bench, part, executor) for part in (small, large)]
        rows.append([worker, *(figure(peak / MB) for peak in peaks), f"{peaks[1] / peaks[0]:.2f}x"])
        if max(peaks) >= LIMIT_BYTES:
            failures.append(f"memory: {worker} took {max(peaks) // MB} MB; the limit is {LIMIT_BYTES // MB}")
    inputs = [f"{figure(part.n_text_bytes / MB)} MB of text" for part in (small, large)]
    print_table(f"Peak resident MB of one worker: {largest.name}", ["worker", *inputs, "growth"], rows)
    return failures + _parquet(bench, small)


def _parquet(bench: Bench, like: Part) -> list[str]:
    """Small files whose footers do not tell how much a run of rows decodes to."""
    long, count = "long text " * 50_000, max(like.n_text_bytes // 100_000, 10)
    late = pa.chunked_array([pa.array(["a"] * 100_000), *[pa.array([long])] * count])
    repeated = pa.DictionaryArray.from_arrays(pa.array([0] * count), [long])
    rows, failures = [], []
    for name, column in {"one text repeated": repeated, "short rows, then long": late}.items():
        path = bench.new_folder() / "a.parquet"
        options = {"store_schema": False, "use_dictionary": column is repeated, "compression": "zstd"}
        pq.write_table(pa.table({"text": column}), path, **options)
        peak = _peak_bytes(bench, replace(like, path=path, n_text_bytes=count * len(long)), "threads")
        rows.append([name, figure(peak / MB)])
        if peak >= LIMIT_BYTES:
            failures.append(f"memory: Parquet with {name} took {peak // MB} MB")
    print_table(f"Parquet of {figure(count * len(long) / MB)} MB of text", ["rows", "peak MB"], rows)
    return failures


def _with_longest_document(small: Part, large: Part) -> Part:
    """A document is held whole, so the two inputs compare only if they share their longest."""
    with large.path.open("rb") as lines, small.path.open("ab") as out:
        out.write(longest := max(lines, key=len))
    return replace(small, n_text_bytes=small.n_text_bytes + len(json.loads(longest)["text"].encode()))


def _peak_bytes(bench: Bench, part: Part, executor: str) -> int:
    say(f"memory: {executor}, {figure(part.n_text_bytes / MB)} MB")
    with bench.job([part.path], with_eos=True) as job:
        process, result = run_tokbin(bench, job, executor, workers=1)
    # An actor is no child of ours, so it has to report its own peak.
    return int(result["peak_worker_bytes"]) if executor == "ray" else process.peak_bytes
