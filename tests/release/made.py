"""The calls that made the fixtures, and how they are read back. The release ran this same file."""

import fcntl
import json
import os
import warnings
from pathlib import Path

import tokbin

DATA = Path(__file__).parent.parent / "data/release-0.2.0"
TINY = DATA.parent / "tiny.json"
# A plan holds its inputs' absolute paths and modification times, and its hash is the build's name.
INPUTS = Path("/tmp/tokbin-release-0.2.0")
MTIME = 1_700_000_000

SMALL = {"unit_size": 2000, "shard_size": 300}
# Each source's calls of `build`, in order: the folder of inputs, and the other arguments.
BUILDS = {
    "web": [("web", {"id_field": "id", "valid": 0.25, **SMALL})],
    "nested": [("nested", {"field": "meta.body", "dtype": "uint32", "parse_special": True, **SMALL})],
    "tables": [("tables", {"separator": "\n\n", **SMALL})],
    "grown": [("first", {"id_field": "id"}), ("second", {"append": True, "shard_size": 120})],
}
TRAININGS = {"plain": {}, "pruned": {"min_exposure": 3}}


def restore_inputs():
    """Test runs share the folder, so a file that is already right is left alone."""
    INPUTS.mkdir(exist_ok=True)
    lock = os.open(INPUTS, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name, data in files(DATA / "inputs").items():
            path = INPUTS / name
            if not path.exists() or (path.read_bytes(), path.stat().st_mtime) != (data, MTIME):
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(data)
                os.utime(path, (MTIME, MTIME))
    finally:
        os.close(lock)


def build(target, call=-1, **more):
    folder, options = BUILDS[target.name][call]
    return tokbin.build(target, INPUTS / folder, TINY, workers=1, **options | more)


def write(corpus, **options):
    texts = json.loads((DATA / "texts.json").read_text())
    docs = [text if n % 3 else (f"doc-{n}", text) for n, text in enumerate(texts)]
    odd = [tokbin.SkipDocument("lost", "it timed out"), "", b"caf\xe9", (7, b"bytes"), "half \ud83d"]
    docs = [*odd, *docs, tokbin.SkipDocument("", "it has no id"), *odd]
    with warnings.catch_warnings(action="ignore", category=tokbin.DataQualityWarning):
        config = tokbin.WriterConfig(shard_bytes=250)
        return tokbin.Dataset(corpus).write("python", docs, TINY, config=config, **options)


def train(out, checkpoint, kind="plain", inputs=INPUTS / "web", **more):
    options = {"unit_size": 2000, **TRAININGS[kind], **more}
    return tokbin.train_tokenizer(out, inputs, 285, checkpoint=checkpoint, workers=1, **options)


def loader(corpus, **options):
    """Its weights change before the stored states' step, and again after it."""
    schedule = {3: {"web": 1, "tables": 2, "python": 2}, 8: {"web": 1, "grown": 1}}
    return tokbin.Loader(tokbin.Mixture.from_config(corpus), 12, 4, seed=5, schedule=schedule, **options)


def files(folder):
    paths = sorted(filter(Path.is_file, folder.rglob("*")))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def contents(path, split):
    """All that a reader learns of a split, as JSON would hold it."""
    source = tokbin.read_source(path, split)
    origins = map(source.origin, range(source.n_docs))
    skipped = tokbin.skipped_records(path, split, with_empty=True)
    return {
        "fingerprint": source.fingerprint,
        "vocabulary": [str(source.dtype), source.meta.vocab_size, source.meta.eos_id, source.meta.bos_id],
        "documents": [source.doc(i).tolist() for i in range(source.n_docs)],
        "ids": [source.id_of_doc(i) for i in range(source.n_docs)],
        "origins": [[each.source, each.document, each.id, each.file, each.line] for each in origins],
        "skipped": [[each.file, each.line, each.place, each.reason, each.detail] for each in skipped],
    }


def encodings(tokenizer, options):
    found = tokenizer.encode_batch(["the river isn't naïve 雨の日", ("token shard 1984", "of")], **options)
    return [[each.ids, list(map(int, each.attention_mask))] for each in found]
