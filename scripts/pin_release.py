"""Makes tests/data/release-0.2.0, which tests/release holds every later version to.

It has been run once, and the fixtures are never written anew: it is here to show how they were made.
It needs the Python of that release, with its test tools:

    git worktree add ../release d2f2117 && make -C ../release lint
    ../release/.venv/bin/python scripts/pin_release.py
"""

import dataclasses
import inspect
import io
import json
import re
import shutil
import sys
import tempfile
import typing
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

import tokbin
from tokbin.adapters.torch import LoaderDataset
from tokbin.errors import Code
from tokbin.format.settings import Settings
from tokbin.storage import LocalPath
from tokbin.vocab.train import INPUT_SETTINGS

RELEASE = Path(tokbin.__file__).parent.parent
TESTS = Path(__file__).resolve().parent.parent / "tests"
# The fixtures' own modules from this checkout, and the other helpers from the release's.
sys.path[:0] = [str(RELEASE / "tests"), str(RELEASE / "tests/docs"), str(TESTS)]

from release import made, surface  # noqa: E402
from release.made import BUILDS, DATA, TINY, TRAININGS  # noqa: E402
from support import OLD, make_texts, write_bytes  # noqa: E402
from test_python_reference import INTERNAL, listed  # noqa: E402

ODD_LINES = [
    b'{"text": "cut off',
    b'{"text": "a"}\r{"text": "b"}',
    b'{"text": "deep", "more": ' + b"[" * 260 + b"]" * 260 + b"}",
    *(b"[1]", b'"words"', b"12", b"true", b"null"),
    *(b'{"text": %s}' % value for value in (b"12", b"1.5", b"[]", b"false", b"{}", b'{"a": 1, "b": 2}')),
    *(b'{"body": "elsewhere", "id": 3}', b"{}"),
    *(b'{"text": "caf\xe9"}', b"caf\xe9 au lait", b'{"caf\xe9": 1}'),
    *(b'{"text": ""}', b'{"text": null}', b""),
    *(b'{"text": "half \\ud83d"}', b'{"Text": "respelled", "id": 9}', b'{"text": "sound", "n": "caf\xe9"}'),
]
ODD_NESTED = [
    *(b'{"meta": {"title": "t"}}', b'{"meta": {}}', b'{"meta": "flat"}', b'{"text": "t"}'),
    *(b'{"meta": {"body": [1]}}', b'{"meta": null}', b'{"meta.body": "one key"}'),
]
ODD_ROWS = b'1,too,many\nalone\n2,"two\nlines",more\nid,text\n3,caf\xe9\n4,\n\n5,"a ""quote"",\r\nkept"\n'


def write_inputs():
    texts = iter(make_texts(200, longest=14))

    def put(name, data):
        write_bytes(DATA / "inputs" / name, data)

    def records(n):
        return [{"id": f"é-{i}" if i % 3 else i or None, "text": next(texts)} for i in range(n)]

    def nested(n):
        return [{"meta": {"body": next(texts)}} for _ in range(n)]

    def lines(good, odd=()):
        return b"".join(line + b"\n" for line in [*(json.dumps(each).encode() for each in good), *odd])

    def rows(n, separator):
        return "".join(
            f"{i}{separator}{i} the river and the token shard of 1984\n" for i in range(n)
        ).encode()

    def table(write, rows, **options):
        write(pa.Table.from_pylist(rows), sink := io.BytesIO(), **options)
        return sink.getvalue()

    put("web/a.jsonl", lines(records(20), ODD_LINES) + lines(records(10)))
    put("web/b.jsonl.gz", lines(records(5), ODD_LINES))
    put("web/c.jsonl.zst", lines(records(5)))
    put("nested/a.jsonl", lines(nested(12), ODD_NESTED) + lines(nested(2)))
    put("nested/b.json", json.dumps([*nested(3), 5, *nested(1)], indent=1).encode())
    put("nested/c.parquet", table(pa.parquet.write_table, nested(5)))
    put("tables/a.csv", b"id,text\n" + rows(40, ",") + ODD_ROWS)
    put("tables/b.tsv.bz2", b"id\ttext\n" + rows(3, "\t"))
    binary = [{"text": text} for text in (*(each.encode() for each in islice(texts, 13)), b"\xff", None)]
    put("tables/c.parquet", table(pa.parquet.write_table, binary, row_group_size=4))
    put("tables/d.arrow", table(pa.feather.write_feather, [{"text": each} for each in islice(texts, 4)]))
    put("tables/e.txt", b"\xef\xbb\xbfthe river\r\nand the shard\r\n\r\ncaf\xe9\n\n \n\nthe token\n")
    put("tables/f.txt.xz", b"one\n\nand another")
    put("first/a.jsonl", lines(records(5), ODD_LINES[:1]))
    put("second/b.jsonl", lines(records(9), ODD_LINES[:2]))
    dump("texts.json", list(islice(texts, 24)))


@contextmanager
def stopping_after(n_manifests):
    """The disk refuses each later manifest."""
    write, numbers = LocalPath.write, count()

    def refusing(path, *arguments, **options):
        if re.fullmatch(r"\d+-\d+\.json", path.name) and next(numbers) >= n_manifests:
            raise tokbin.StorageError(Code.DISK_FULL, "the disk is full")
        return write(path, *arguments, **options)

    with mock.patch.object(LocalPath, "write", refusing), pytest.raises(tokbin.TokbinError):
        yield


def write_sources():
    corpus, stopped = DATA / "corpus", DATA / "stopped"
    for name, calls in BUILDS.items():
        for call in range(len(calls) - 1):
            made.build(corpus / name, call)
            made.build(stopped / name, call)
        made.build(corpus / name)
        with stopping_after(2 if name == "web" else 1):  # in the middle of a unit
            made.build(stopped / name)
    # One nonce for both, so that the stopped write is the start of the undisturbed one.
    with mock.patch("tokbin.write.stream.choice.os", urandom=lambda size: bytes(range(size))):
        made.write(corpus)
        with stopping_after(2):
            made.write(stopped)
    (corpus / "mix.json").write_text('{"web": 3, "tables": 1}\n')
    tokbin.migrate_source(OLD / "corpus", DATA / "migrated")
    tokbin.pack_source(corpus / "grown", DATA / "packs")
    tokbin.pack_source(DATA / "migrated", DATA / "packs", tar=True, method="lzma")


def write_tokenizers():
    tokbin.Tokenizer.load(TINY).save(DATA / "compiled")
    for kind in TRAININGS:
        made.train(DATA / "trained" / kind, DATA / "checkpoints/whole", kind)
    with tempfile.TemporaryDirectory() as folder, stopping_after(2):
        made.train(Path(folder, "out"), DATA / "checkpoints/half")
    for path in (DATA / "checkpoints/half").glob("*/*"):  # counts that no manifest names
        if (shard := re.search(r"\d{5}-\d\d", path.name)) and not path.with_name(f"{shard[0]}.json").exists():
            path.unlink()


def loader_results(options):
    loader = made.loader(DATA / "corpus", **options)
    loader.batch(4)
    state = loader.state_dict()
    batches = [[each.step, list(each.sources), each.tokens.tolist()] for each in islice(loader, 6)]
    return {"options": options, "state": state, "batches": batches}


def torch_results():
    dataset = LoaderDataset(made.loader(DATA / "corpus"))
    items = iter(dataset)
    list(islice(items, 5))
    state = dataset.state_dict()
    return {"state": state, "items": [[item["step"], item["inputs"].tolist()] for item in islice(items, 5)]}


def results():
    tokenizers = {"tiny": TINY, **{kind: DATA / "trained" / kind for kind in TRAININGS}}
    orders = {"shuffled": {}, "in blocks": {"shuffle_block": 3}, "unshuffled": {"shuffle": False}}
    options = [
        {},
        {"max_length": 6, "add_special_tokens": True},
        {"max_length": 6, "truncation": "only_first", "truncation_side": "left"},
        {"padding": True, "pad_to_multiple_of": 8, "padding_side": "left", "pad_id": 1},
        {"padding": 30, "pad_id": 0},
    ]
    return {
        "sources": {
            f"{path.parent.relative_to(DATA)} {split}": made.contents(path.parent, split)
            for corpus in ("corpus", "migrated")
            for path in sorted((DATA / corpus).glob("*/meta.json"))
            for split in tokbin.read_source(path.parent).meta.splits
        },
        "loaders": {name: loader_results(options) for name, options in orders.items()},
        "torch": torch_results(),
        "fingerprints": {name: tokbin.Tokenizer.load(path).fingerprint for name, path in tokenizers.items()},
        "encodings": [[each, made.encodings(tokbin.Tokenizer.load(TINY), each)] for each in options],
    }


def interface():
    found = surface.statements() | (surface.attributes(DATA / "corpus", TINY) & set(listed()))
    encode_options = {
        "add_special_tokens": False,
        "max_length": None,
        "truncation": "longest_first",
        "padding": False,
        "pad_to_multiple_of": None,
        "truncation_side": "right",
        "padding_side": "right",
        "pad_id": None,
        "offsets": False,
    }
    unpacked = inspect.get_annotations(tokbin.Tokenizer.encode, eval_str=True)["options"]
    assert encode_options.keys() == typing.get_args(unpacked)[0].__annotations__.keys()
    return {
        "statements": sorted(each for each in found if re.split(r"[ (]", each)[0] not in INTERNAL),
        "settings": dataclasses.asdict(Settings()),
        "input_settings": INPUT_SETTINGS,
        "encode_options": encode_options,
    }


def dump(name, value):
    (DATA / name).write_text(spelled(value) + "\n")


def spelled(value, indent=""):
    """As JSON, with each short value and each list of numbers on one line."""
    text, inner = json.dumps(value, separators=(",", ":")), indent + " "
    if len(text) < 110 or isinstance(value, str) or all(isinstance(each, int) for each in value):
        return text
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {spelled(each, inner)}" for key, each in value.items()]
    else:
        lines = [inner + spelled(each, inner) for each in value]
    return "\n".join([text[0], ",\n".join(lines), indent + text[-1]])


def main():
    assert tokbin.__version__ == "0.2.0" and TESTS.parent != RELEASE, "run this with the release's Python"
    DATA.mkdir()  # fails where the fixtures exist
    (DATA / ".gitattributes").write_text("* -text\n")
    write_inputs()
    shutil.rmtree(made.INPUTS, ignore_errors=True)
    made.restore_inputs()
    write_sources()
    write_tokenizers()
    dump("expected.json", results())
    dump("interface.json", interface())


if __name__ == "__main__":
    main()
