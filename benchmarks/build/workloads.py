"""The whole build across formats, lengths of document, vocabularies and kinds of storage."""

import json
import zlib
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.build import stages
from benchmarks.build.bench import Bench
from benchmarks.build.spellings import SPELLINGS
from benchmarks.corpus import cuts
from benchmarks.families import FAMILIES
from benchmarks.harness import MB, s3
from benchmarks.harness.rounds import interleave
from benchmarks.harness.tables import figure, print_table

FORMATS = ("JSONL", "JSONL, zstd", "Parquet, snappy")
SHORT_CHARACTERS = 200
FILES_A_CORE = 4
STORES = ("disk", "S3")


def measure(bench: Bench) -> list[str]:
    """Prints the table, and returns the failures."""
    samples = cuts.samples(bench.parts, bench.sizes.workloads, bench.new_folder())
    whole = [text for sample in samples for text in sample.part.texts()]
    short = [
        text[at : at + SHORT_CHARACTERS] for text in whole for at in range(0, len(text), SHORT_CHARACTERS)
    ]
    lengths = {"whole": whole, f"{SHORT_CHARACTERS} characters": short}
    families = bench.families or [FAMILIES["gpt2"], FAMILIES["llama3"]]
    rows, failures = [], []
    with s3.seaweedfs(bench.new_folder()):
        inputs = {
            (length, name): _store(bench, texts, name)
            for length, texts in lengths.items()
            for name in FORMATS
        }
        for family, length in product(families, lengths):
            runs = {
                json.dumps([name, store]): partial(_build, bench, family.path(), inputs[length, name][store])
                for name, store in product(FORMATS, STORES)
            }
            results = interleave(f"workloads, {family.name}, {length}", runs, bench.rounds)
            if len({checksum for each in results.values() for _, checksum in each}) > 1:
                failures.append(f"workloads: {family.name}, {length}: the ids differ between runs")
            for name in FORMATS:
                disk, remote = ([run for run, _ in results[json.dumps([name, store])]] for store in STORES)
                figures = [[run.cpu["kernel"] for run in disk + remote]]
                for each in (disk, remote):
                    figures += [[run.outside for run in each], [run.rate for run in each]]
                rows.append([family.name, length, name, *(figure(median(each)) for each in figures)])
    header = ["vocabulary", "documents", "format", "kernel, ms a MB"]
    header += [f"{store}: {what}" for store in STORES for what in ("other CPU, ms a MB", "MB/s")]
    megabytes = figure(sum(sample.part.n_text_bytes for sample in samples) / MB)
    print_table(f"Workloads: {megabytes} MB on {len(bench.cores)} threads, start-up aside", header, rows)
    return failures


def _store(bench: Bench, texts: list[str], format_name: str) -> dict[str, str]:
    """The folder that holds the files, in each store."""
    from tokbin.storage import locate

    folder, spelling, n_files = bench.new_folder(), SPELLINGS[format_name], FILES_A_CORE * len(bench.cores)
    folders = {"disk": str(folder), "S3": f"{s3.BUCKET}/{folder.name}"}
    for number in range(n_files):
        data = spelling.write(texts[number::n_files])
        for each in folders.values():
            (locate(each) / f"{number:03}{spelling.file_name}").write(data)
    return folders


def _build(bench: Bench, tokenizer: Path, inputs: str) -> tuple[stages.Costs, int]:
    """The shards go to the store that has the inputs. Also gives a checksum of all ids."""
    import tokbin

    costs, checksum = stages.build(bench, target := f"{inputs}-out", tokenizer, [inputs]), 0
    source, step = tokbin.read_source(target), 16 << 20
    for start in range(0, len(source), step):
        checksum = zlib.crc32(source[start : start + step], checksum)
    tokbin.remove_source(target)
    return costs, checksum
