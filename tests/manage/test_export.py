import csv
import gzip
import json
import os
import struct
import subprocess
import sys
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pytest
from support import Stop, documents, fails, make_texts, upload, write_jsonl

import tokbin
from tokbin.errors import Code, CompatibilityError, ConfigError, IntegrityError, TokbinError
from tokbin.format.meta import read_meta
from tokbin.manage.export import LAYOUTS, export_source, llmc, megatron, split
from tokbin.manage.export.folder import FINISHED
from tokbin.storage import LocalPath, locate


def build(folder, tokenizer, count=150, **options):
    path = write_jsonl(folder / f"{count}.jsonl", make_texts(count, count))
    tokbin.build(folder / "web", path, tokenizer, shard_size="4K", **options)
    return folder / "web"


@pytest.fixture(scope="module")
def web(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("narrow")
    build(folder, tiny)
    return build(folder, tiny, 10, split="valid")


@pytest.fixture(scope="module")
def wide(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("wide")
    tokenizer = json.loads(locate(tiny).read())
    vocab = tokenizer["model"]["vocab"]
    vocab |= {f"unused{n}": n for n in range(len(vocab), 70_000)}
    vocab["1"], vocab["unused69999"] = vocab["unused69999"], vocab["1"]
    (folder / "wide.json").write_text(json.dumps(tokenizer))
    return build(folder, folder / "wide.json")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(split, "CHUNK_TOKENS", 700)
    monkeypatch.setattr(split, "SHUFFLED_PART_TOKENS", 2000)
    monkeypatch.setattr(llmc, "FILE_TOKENS", 1300)


def contents(folder):
    root = locate(folder)
    return {name: (root / name).read() for name in sorted(entry.name for entry in root.walk())}


def flat(docs):
    return list(chain.from_iterable(docs))


def datatrove_documents(folder, dtype="<u2"):
    return [
        part.tolist()
        for path in sorted(folder.glob("*.ds"))
        for part in np.split(np.fromfile(path, dtype), np.fromfile(f"{path}.index", "<i8"))[:-1]
    ]


def test_nanogpt_has_a_file_a_split(web, tmp_path, cli):
    result = cli("export", web, tmp_path, "--format", "nanogpt", "--strict")["result"]
    assert (result["files"], result["n_docs"]) == (["train.bin", "val.bin"], 160)
    assert sorted(os.listdir(tmp_path)) == [FINISHED, "train.bin", "val.bin"]
    assert np.fromfile(tmp_path / "train.bin", "<u2").tolist() == flat(documents(web))
    assert (tmp_path / "val.bin").samefile(*web.glob("*/valid-*.bin"))


@pytest.mark.parametrize(
    ("name", "head", "dtype"), [("web", (20240520, 1), "<u2"), ("wide", (20240801, 7), "<u4")]
)
def test_llmc_files_are_even_and_the_delimiter_comes_first(request, tmp_path, name, head, dtype):
    source = request.getfixturevalue(name)
    result = export_source(source, tmp_path, "llmc")
    assert result.files[0] == "web_train_000001.bin"
    assert ("web_val_000000.bin" in result.files) == (name == "web")
    files = [path.read_bytes() for path in sorted(tmp_path.glob("*_train_*"))]
    ids = [np.frombuffer(data[1024:], dtype).tolist() for data in files]
    for data, part in zip(files, ids, strict=True):
        assert struct.unpack("<256i", data[:1024]) == (*head, len(part), *[0] * 253)
        assert 1300 <= len(part) < 2600
    assert len(files) > 1 and flat(ids) == flat(doc[-1:] + doc[:-1] for doc in documents(source))


def test_llmc_keeps_a_bos_and_needs_some_delimiter(tmp_path, tiny):
    source = build(tmp_path, tiny, 5, bos=True, bos_token="<s>")
    (name,) = export_source(source, tmp_path / "out", "llmc").files
    assert np.fromfile(tmp_path / "out" / name, "<u2", offset=1024).tolist() == flat(documents(source))
    with fails(CompatibilityError, Code.CANNOT_EXPORT, "delimiter"):
        export_source(build(tmp_path / "bare", tiny, 5, eos=False), tmp_path / "other", "llmc")


@pytest.mark.parametrize("shuffle", [None, 3])
def test_olmo_rows_lead_back_to_the_documents(web, tmp_path, shuffle):
    export_source(web, tmp_path, "olmo", shuffle=shuffle)
    found = {}
    for path in tmp_path.glob("train/*.npy"):
        with gzip.open(path.with_suffix(".csv.gz"), "rt") as file:
            for start, end, number, name, _ in csv.reader(file):
                found[int(number)] = np.fromfile(path, "<u2")[int(start) : int(end)].tolist()
                assert name == "web"
    assert found == dict(enumerate(documents(web)))


@pytest.mark.parametrize("format", ["megatron", "datatrove", "olmo"])
def test_shards_are_linked(wide, tmp_path, format):
    export_source(wide, tmp_path, format)
    linked = sorted(tmp_path.glob(f"train/*{LAYOUTS[format].suffixes[0]}"))
    assert all(a.samefile(b) for a, b in zip(linked, sorted(wide.glob("*/*.bin")), strict=True))


def test_a_shuffle_moves_whole_documents_across_shards_by_its_seed(web, tmp_path):
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        export_source(web, tmp_path / name, "datatrove", shuffle=seed)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    first, other = (datatrove_documents(tmp_path / name / "train") for name in "ac")
    original = documents(web)
    assert first != other and sorted(first) == sorted(other) == sorted(original)
    assert abs(np.corrcoef(range(150), list(map(original.index, first)))[0, 1]) < 0.3
    export_source(web, tmp_path / "d", "nanogpt", shuffle=0)
    assert np.fromfile(tmp_path / "d/train.bin", "<u2").tolist() == flat(first)


@pytest.mark.parametrize(("format", "shuffle"), [("megatron", None), ("llmc", 5)])
def test_the_bytes_do_not_depend_on_storage(web, tmp_path, bucket, format, shuffle):
    remote = upload(web, f"{bucket}/web")
    routes = [(web, tmp_path / "a"), (remote, tmp_path / "b"), (web, f"{bucket}/c"), (remote, f"{bucket}/d")]
    first, *rest = (contents(export_source(*route, format, shuffle=shuffle).path) for route in routes)
    assert rest == [first] * 3


def test_what_cannot_be_done_is_refused_before_writing(web, wide, tmp_path, monkeypatch):
    out = tmp_path / "out"
    with fails(CompatibilityError, Code.CANNOT_EXPORT, "69,999", "uint16"):
        export_source(wide, out, "nanogpt")
    monkeypatch.setattr(megatron, "TOO_LONG", max(map(len, documents(web))))
    with fails(CompatibilityError, Code.CANNOT_EXPORT, "a document in train"):
        export_source(web, out, "megatron")
    with fails(ConfigError, Code.NO_SUCH_SPLIT, "train, valid"):
        export_source(web, out, "olmo", split="test")
    with fails(ConfigError, Code.BAD_ARGUMENT, "megatron"):
        export_source(web, out, "npy")
    with fails(TokbinError, Code.STRICT, "val.bin"):
        export_source(web, out, "nanogpt", split="train", strict=True)
    assert not out.exists()


def test_wide_storage_is_narrowed_where_the_ids_fit(web, tmp_path):
    copy = tmp_path / "web"
    meta = read_meta(locate(upload(web, copy)))
    for path in copy.glob("*/*.bin"):
        np.fromfile(path, "<u2").astype("<u4").tofile(path)
    (copy / "meta.json").write_bytes(
        replace(meta, vocabulary=replace(meta.vocabulary, dtype="uint32")).to_bytes()
    )
    export_source(copy, tmp_path / "out", "nanogpt")
    assert np.fromfile(tmp_path / "out/val.bin", "<u2").tolist() == flat(documents(web, "valid"))


@pytest.mark.parametrize(
    ("kind", "damage"), [("bin", lambda data: data[:-2]), ("ends", lambda data: data[::-1])]
)
def test_a_damaged_source_leaves_nothing(web, tmp_path, kind, damage):
    path = max(upload(web, tmp_path / "web").glob(f"*/train-*.{kind}"))
    path.write_bytes(damage(path.read_bytes()))
    with fails(IntegrityError, Code.DAMAGED_FILE, path.name):
        export_source(tmp_path / "web", tmp_path / "out", "megatron")
    assert not contents(tmp_path / "out")


def test_overwrite_removes_the_earlier_export_and_nothing_else(web, anywhere):
    export_source(web, anywhere, "llmc")
    (locate(anywhere) / "notes.txt").write(b"mine")
    with fails(ConfigError, Code.TARGET_EXISTS, "--overwrite"):
        export_source(web, anywhere, "llmc")
    result = export_source(web, anywhere, "megatron", split="valid", overwrite=True)
    assert list(contents(anywhere)) == ["notes.txt", FINISHED, "valid/000000.bin", "valid/000000.idx"]
    assert "notes.txt" in result.issues[0].message


def test_other_data_is_neither_mixed_in_nor_deleted(web, tmp_path):
    (tmp_path / "train.bin").write_bytes(b"mine")
    for out in (tmp_path, tmp_path / "train.bin", web):
        with fails(ConfigError, Code.TARGET_EXISTS):
            export_source(web, out, "nanogpt", overwrite=True)
    assert contents(tmp_path) == {"train.bin": b"mine"}


def test_an_interrupted_overwrite_leaves_the_earlier_export(web, anywhere):
    def observer(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes > 0.8 * event.total_bytes:
            raise Stop

    before = contents(export_source(web, anywhere, "nanogpt").path)
    with pytest.raises(Stop):
        export_source(web, anywhere, "llmc", overwrite=True, observer=observer)
    assert contents(anywhere) == before


def test_an_export_killed_while_publishing_is_unfinished_and_is_cleared_by_the_next(
    web, tmp_path, monkeypatch
):
    real_copy = LocalPath.copy_from

    def copy_or_fail(self, other, size):
        if self.name == "000001.idx":
            raise Stop
        real_copy(self, other, size)

    with monkeypatch.context() as patch, pytest.raises(Stop):
        patch.setattr(LocalPath, "copy_from", copy_or_fail)
        patch.setattr(LocalPath, "delete", lambda *_: None)  # a killed process tidies nothing
        export_source(web, tmp_path, "megatron")
    assert FINISHED not in contents(tmp_path) and "train/000000.bin" in contents(tmp_path)
    export_source(web, tmp_path, "nanogpt")
    assert list(contents(tmp_path)) == [FINISHED, "train.bin", "val.bin"]


MEGATRON = """
from megatron.core.datasets.indexed_dataset import IndexedDataset
def read(folder, width):
    parts = [IndexedDataset(str(path)[:-4]) for path in sorted(folder.glob("*.idx"))]
    assert all(part.document_indices.tolist() == list(range(len(part) + 1)) for part in parts)
    return [part[i].tolist() for part in parts for i in range(len(part))]
"""
DATATROVE = """
import humanize
from datatrove.utils.dataset import DatatroveFolderDataset
def read(folder, width):
    for path in folder.glob("*.ds"):
        name, count, short = Path(f"{path}.metadata").read_text().split("\\n")
        assert name.endswith(f"|{width}") and int(count) * width == path.stat().st_size
        assert short == humanize.metric(int(count), unit="T")
    data = DatatroveFolderDataset(str(folder), 15, token_size=width, return_positions=True)
    return [[data[i][key].tolist() for key in ("input_ids", "positions")] for i in range(len(data))]
"""


def read_with(reader, *exports):
    if not os.environ.get("TRAINER_READERS"):
        pytest.skip("TRAINER_READERS does not name a folder with requirements-readers.txt installed")
    jobs = [(str(result.path / "train"), np.dtype(result.dtype).itemsize) for result in exports]
    call = f"print(json.dumps([read(Path(folder), width) for folder, width in {jobs}]))"
    script = f"import json\nfrom pathlib import Path\n{reader}{call}"
    readers = os.environ["TRAINER_READERS"]
    # Compiling torch and Megatron takes most of the time, so the bytecode is kept with the readers.
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{readers}/.bytecode"}
    environment = {**os.environ, **bytecode, "PYTHONPATH": readers}
    ran = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=False)
    assert ran.returncode == 0, ran.stderr.decode()
    return json.loads(ran.stdout.splitlines()[-1])


def test_megatron_reads_its_export(web, wide, tmp_path):
    narrow, broad, shuffled = read_with(
        MEGATRON,
        export_source(web, tmp_path / "a", "megatron"),
        export_source(wide, tmp_path / "b", "megatron"),
        export_source(wide, tmp_path / "c", "megatron", shuffle=1),
    )
    assert narrow == documents(web) and broad == documents(wide) and max(flat(broad)) == 69_999
    assert shuffled != broad and sorted(shuffled) == sorted(broad)


def test_datatrove_reads_its_export(web, wide, tmp_path):
    exports = [export_source(source, tmp_path / source.parent.name, "datatrove") for source in (web, wide)]
    for source, found in zip((web, wide), read_with(DATATROVE, *exports), strict=True):
        docs = documents(source)
        ids, depths = flat(docs), flat(range(len(doc)) for doc in docs)
        shards = pairwise(tokbin.read_source(source).stream.starts.tolist())
        windows = [slice(at, at + 16) for first, stop in shards for at in range(first, stop - 15, 16)]
        # Positions restart with each document and with each window.
        assert found == [[ids[window], list(map(min, depths[window], range(16)))] for window in windows]
