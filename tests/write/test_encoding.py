"""The checks on the kernel, against one that really is wrong: it has lost its tokenizer's last merge."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from support import documents, expected_ids, fails, make_texts, shard_hashes, write_jsonl

import tokbin
from tokbin import CompatibilityError, Dataset, WriterConfig
from tokbin.errors import Code
from tokbin.inputs import iterables
from tokbin.inputs.reader import Records
from tokbin.native.strings import Strings
from tokbin.tokenizer import compiling
from tokbin.tokenizer.loading import fetch, load_for_build
from tokbin.write import encoding
from tokbin.write.shaping import shape

SMALL = {"unit_size": "8K", "shard_size": "1K"}
TEXTS = make_texts(200)
TEXTS[150] = "雨 qz " * 3000  # most of its unit, so that the excerpt falls in it

BREAK_KERNEL = """
from tokbin.tokenizer import compiling
from tokbin.tokenizer.recognition import pipeline

def without_last_merge(spec, **options):
    model = spec["model"] | {"merges": spec["model"]["merges"][:-1]}
    return pipeline.recognise(spec | {"model": model}, **options)

compiling.recognise = without_last_merge
"""

disagrees = partial(fails, CompatibilityError, Code.ENGINES_DISAGREE, "--engine tokenizers")


@pytest.fixture
def wrong_kernel(monkeypatch):
    monkeypatch.setattr(compiling, "recognise", compiling.recognise)  # to have it put back
    exec(BREAK_KERNEL, {})


@pytest.fixture
def merging(tmp_path, tiny):
    """Makes a tokenizer whose last merge joins these two."""

    def make(left, right):
        spec = json.loads(Path(tiny).read_text())
        spec["model"]["vocab"][left + right] = len(spec["model"]["vocab"])
        spec["model"]["merges"].append([left, right])
        (tmp_path / "merging.json").write_text(json.dumps(spec))
        return tmp_path / "merging.json"

    return make


@pytest.fixture
def qz(merging):
    """The probe has no use for its last merge, so only a document can show that to be lost."""
    return merging("q", "z")


@pytest.fixture
def path(tmp_path):
    return write_jsonl(tmp_path / "in" / "a.jsonl", TEXTS)


@pytest.mark.usefixtures("wrong_kernel")
def test_the_probe_stops_a_build_before_anything_is_written(tmp_path, path, merging):
    tokenizer = merging("z", "y")
    with disagrees("the probe text for merging.json", "zy"):
        tokbin.build(tmp_path / "out", path, tokenizer)
    assert not (tmp_path / "out").exists()
    tokbin.build(tmp_path / "out", path, tokenizer, engine="tokenizers")


def test_the_probe_holds_the_tokenizers_own_added_tokens(tmp_path, path, tiny, monkeypatch):
    spec, real = json.loads(Path(tiny).read_text()), compiling.recognise
    spec["added_tokens"].append(spec["added_tokens"][0] | {"id": 400, "content": "<think>", "special": False})
    (tmp_path / "thinking.json").write_text(json.dumps(spec))
    monkeypatch.setattr(compiling, "recognise", lambda _, **options: real(fetch(tiny).spec, **options))
    with disagrees("the probe text", "<think>"):
        tokbin.build(tmp_path / "out", path, tmp_path / "thinking.json")


@pytest.mark.usefixtures("wrong_kernel")
def test_a_disagreement_names_the_line_and_stops_every_later_run(tmp_path, path, qz):
    write_jsonl(path.with_name("0.jsonl"), TEXTS[:5])
    build = partial(tokbin.build, tmp_path / "out", path.parent, qz, workers=2, **SMALL)
    resume = partial(tokbin.build, tmp_path / "out", resume=True)
    for run in (build, build, partial(build, overwrite=True), resume):
        with disagrees(f"{path}, line 151;", "qz"):
            run()
    assert not (tmp_path / "out/meta.json").exists()


@pytest.mark.usefixtures("wrong_kernel")
def test_a_later_run_stops_though_it_samples_nothing(tmp_path, path, qz, monkeypatch):
    for _ in range(2):
        with disagrees("line 151;"):
            tokbin.build(tmp_path / "out", path, qz, **SMALL)
        monkeypatch.setattr(encoding.UnitEncoder, "_sample", lambda *_: None)


@pytest.mark.usefixtures("wrong_kernel")
@pytest.mark.parametrize("how", ["same", "resume", "append"])
def test_the_way_out_works_on_the_half_built_target(tmp_path, path, qz, how, cli):
    held = ["first"] if how == "append" else []
    command = ["build", tmp_path / "out", "--from", path, "--unit-size", "8K", "--shard-size", "1K"]
    command += ["--tokenizer", qz]
    if held:
        tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "held.jsonl", held), qz)
        command.append("--append")
    assert cli(*command)["error"]["code"] == Code.ENGINES_DISAGREE

    again = ["build", tmp_path / "out", "--resume"] if how == "resume" else command
    assert cli(*again, "--engine", "tokenizers")["exit_code"] == 0
    assert documents(tmp_path / "out") == expected_ids(qz, held + TEXTS)
    cli("clean", tmp_path / "out")
    assert len([entry for entry in (tmp_path / "out").iterdir() if entry.is_dir()]) == 1 + len(held)


@pytest.mark.usefixtures("wrong_kernel")
def test_suspect_shards_are_not_carried_into_a_build_with_other_inputs(tmp_path, qz, monkeypatch):
    folder = write_jsonl(tmp_path / "in" / "a.jsonl", [TEXTS[150]]).parent
    with disagrees("line 1;"):
        tokbin.build(tmp_path / "out", folder, qz, **SMALL)
    assert list(tmp_path.glob("out/*/00000-00.json"))

    monkeypatch.undo()
    write_jsonl(folder / "b.jsonl", ["more"])
    tokbin.build(tmp_path / "out", folder, qz, overwrite=True, **SMALL)
    assert documents(tmp_path / "out") == expected_ids(qz, [TEXTS[150], "more"])


@pytest.mark.usefixtures("wrong_kernel")
@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
def test_a_write_from_python_is_checked_as_it_goes(tmp_path, qz, monkeypatch, options):
    monkeypatch.setattr(iterables, "MOST_RECORDS", 16)
    monkeypatch.setattr(encoding, "SHORTEST_GAP", 16_000)
    write = partial(Dataset(tmp_path).write, "out", TEXTS, qz, **options)
    for _ in range(2):
        with disagrees("document 150;"):
            write(config=WriterConfig(shard_bytes=2000))
    assert list(tmp_path.glob("out/*/*.bin"))
    write(config=WriterConfig(shard_bytes=2000, engine="tokenizers"))
    assert documents(tmp_path / "out") == expected_ids(qz, TEXTS)


@pytest.mark.skipif("TOKENIZERS_1" not in os.environ, reason="`make test` installs tokenizers 1.x")
def test_under_tokenizers_1_only_a_known_difference_is_a_warning(tmp_path, qz, merging):
    def build(name, texts, tokenizer, *flags):
        program = f"{BREAK_KERNEL}\nfrom tokbin.__main__ import main\nmain()"
        path = tmp_path / f"{name}.jsonl"
        command = [sys.executable, "-c", program, "build", tmp_path / name, "--json", *flags]
        command += ["--from", path if path.exists() else write_jsonl(path, texts), "--tokenizer", tokenizer]
        environment = os.environ | {"PYTHONPATH": os.environ["TOKENIZERS_1"]}
        return json.loads(
            subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False).stdout
        )

    nfc = tmp_path / "nfc.json"
    nfc.write_text(json.dumps(json.loads(qz.read_text()) | {"normalizer": {"type": "NFC"}}))
    rare = "a\u0897\u0323"  # only 1.x knows the first mark, and so swaps the two
    for _ in range(2):  # the second time, no unit is left to sample
        assert "rare.jsonl, line 1:" in build("rare", [rare], nfc, "--strict")["error"]["why"]
    done = build("rare", [rare], nfc)
    [warning] = done["warnings"]
    assert (done["exit_code"], warning["code"]) == (0, Code.ENGINES_DISAGREE)
    assert not list(tmp_path.glob("rare/*/disagreement.json"))

    assert "later.jsonl, line 2;" in build("later", [rare, "qz"], nfc)["error"]["what"]
    assert "line 1;" in build("no-nfc", [f"{rare} qz"], qz)["error"]["what"]
    assert "the probe text" in build("probed", ["a"], merging("z", "y"))["error"]["what"]


def test_sampling_changes_nothing_that_is_stored(tmp_path, data, tiny, monkeypatch):
    sampled = tokbin.build(tmp_path / "sampled", data, tiny, bos=True, **SMALL)
    monkeypatch.setattr(encoding.UnitEncoder, "_sample", lambda *_: None)
    assert tokbin.build(tmp_path / "plain", data, tiny, bos=True, **SMALL).build == sampled.build
    assert shard_hashes(tmp_path / "sampled") == shard_hashes(tmp_path / "plain")


def excerpts(encoder):
    return [sample for sample in encoder.take_samples() if isinstance(sample, encoding.Sample)]


@pytest.mark.parametrize("texts", [["a"], ["🙂" * 999], ["a", "雨" * 999, "b"], ["é"] * 999, TEXTS[:99]])
def test_an_excerpt_is_short_and_comes_from_the_documents_that_it_names(tiny, texts):
    prepared = load_for_build(tiny, WriterConfig().to_settings())
    encoder = encoding.UnitEncoder(prepared, prepared.encoder(), WriterConfig().to_settings())
    encoder.encode(shape(Records.of([Strings.of([b"", *map(str.encode, texts)])], 6, {}, {}), 3))
    samples = excerpts(encoder)
    assert 0 < sum(len(sample.text.encode()) for sample in samples) <= encoding.EXCERPT_BYTES
    for (file, place), text, ids in samples:
        assert file == 3 and text and text in texts[place - 7]
        assert [ids] == expected_ids(tiny, [text])


def test_excerpts_grow_rarer_through_a_unit(tiny):
    prepared = load_for_build(tiny, WriterConfig().to_settings())
    encoder = encoding.UnitEncoder(prepared, prepared.encoder(), WriterConfig().to_settings())
    texts = Strings.of([b"a" * (1 << 20)])
    for place in range(1024):
        encoder._sample(shape(Records.of([texts], place, {}, {}), 0))
    assert [sample.document.place for sample in excerpts(encoder)] == [
        0,
        8,
        16,
        32,
        64,
        128,
        256,
        512,
        768,
    ]


# Last, since every build takes Ray while this process is connected to it.
@pytest.mark.usefixtures("wrong_kernel", "local_ray")
def test_the_samples_of_ray_actors_reach_the_driver(tmp_path, path, qz):
    with disagrees(f"{path}, line 151;"):
        tokbin.build(tmp_path / "out", path, qz, executor="ray", workers=1, **SMALL)
