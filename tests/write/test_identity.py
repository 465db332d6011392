"""What a build's stored bytes and a source's fingerprint follow from, and what they do not."""

import dataclasses
import hashlib
import json
import zlib

import numpy as np
import pytest
from support import fails, make_texts, shard_hashes, stop_partway, write_bytes, write_jsonl

import tokbin
from tokbin import CompatibilityError, FormatError, ResumeError
from tokbin.errors import Code
from tokbin.format import records, skips

SMALL = {"unit_size": "4K", "shard_size": "1K"}


@pytest.mark.filterwarnings("ignore::tokbin.DataQualityWarning")
def test_rewording_a_reason_changes_what_is_shown_and_no_stored_byte(tmp_path, tiny, monkeypatch):
    path = write_bytes(tmp_path / "in/a.jsonl", b'{"text": "a"}\nbroken\n{"body": "b"}\n')

    def write(corpus):
        tokbin.build(corpus / "built", path, tiny)
        tokbin.Dataset(corpus).write("written", tokbin.jsonl(path.parent), tiny)
        sources = corpus / "built", corpus / "written"
        return list(map(shard_hashes, sources)), [
            [r.detail for r in tokbin.skipped_records(s)] for s in sources
        ]

    hashes, details = write(tmp_path / "before")
    assert details[1] == ["a.jsonl:1: " + details[0][0], "a.jsonl:2: no field 'text'; its fields are 'body'"]
    for cause, (reason, _) in skips._CAUSES.items():
        monkeypatch.setitem(skips._CAUSES, cause, (reason, "reworded"))
    assert write(tmp_path / "after") == (
        hashes,
        [["reworded"] * 2, ["a.jsonl:1: reworded", "a.jsonl:2: reworded"]],
    )


def test_a_record_is_written_by_its_declared_keys_and_a_new_one_only_when_it_is_set():
    @records.stored("a b", unless_default="new")
    @dataclasses.dataclass
    class Reordered:
        b: int = 2
        new: int = 0
        a: int = 1

    assert records.dump(Reordered()) == records.dump({"a": 1, "b": 2})
    assert records.dump(Reordered(new=3)) == records.dump({"a": 1, "b": 2, "new": 3})
    with pytest.raises(ValueError, match="other fields"):
        records.stored("a b")(Reordered)


def plan_with_a_later_setting(source):
    """Rewrites the one build as a later release would have planned it."""
    [path] = source.glob("*/plan.json")
    old = hashlib.sha256(path.read_bytes()).hexdigest()
    path.write_bytes(
        path.read_bytes().replace(b'"fewest_tokens": false', b'"fewest_tokens": false, "upper": true')
    )
    new = hashlib.sha256(path.read_bytes()).hexdigest()
    path.parent.rename(source / new[:16])
    if (meta := source / "meta.json").exists():
        head = meta.read_text().replace(old, new).replace(old[:16], new[:16]).rpartition(' "sha256"')[0]
        meta.write_text(f'{head} "sha256": "{hashlib.sha256(head.encode()).hexdigest()}"\n}}\n')


def test_a_stopped_plan_with_an_unknown_setting_is_not_resumed(tmp_path, data, tiny):
    stop_partway(out := tmp_path / "out", data, tiny, **SMALL)
    plan_with_a_later_setting(out)
    with fails(FormatError, Code.NEWER_SCHEMA, "'upper'", "upgrade"):
        tokbin.build(out, resume=True)
    with fails(ResumeError, Code.BUILD_CHANGED, "'upper'"):
        tokbin.build(out, data, tiny, **SMALL)
    assert Code.RESUMED not in [i.code for i in tokbin.build(out, data, tiny, overwrite=True, **SMALL).issues]


def test_a_published_plan_with_an_unknown_setting_is_read_but_not_built_on(tmp_path, data, tiny):
    tokbin.build(out := tmp_path / "out", data, tiny)
    plan_with_a_later_setting(out)
    assert tokbin.verify_source(out).ok and tokbin.read_source(out).origin(0).line == 1
    with fails(tokbin.SourceExistsError, Code.SOURCE_EXISTS, "'upper'"):
        tokbin.build(out, data, tiny)
    with fails(FormatError, Code.NEWER_SCHEMA, "'upper'"):
        tokbin.build(out, write_jsonl(tmp_path / "more.jsonl", ["more"]), append=True)
    with fails(FormatError, Code.NEWER_SCHEMA, "'upper'"):
        tokbin.repair_source(out)


@pytest.mark.parametrize("seed", range(3))
def test_the_recorded_crcs_are_those_of_the_whole_split(tmp_path, tiny, seed):
    path = write_jsonl(tmp_path / "a.jsonl", make_texts(400, seed, longest=10**seed * 5))
    tokbin.build(tmp_path / "out", path, tiny, valid=0.1, unit_size=1000 * 8**seed, shard_size=333 * 9**seed)
    for split, stored in json.loads((tmp_path / "out/meta.json").read_text())["builds"][0]["splits"].items():
        source = tokbin.read_source(tmp_path / "out", split)
        lengths = np.array([len(source.doc(i)) for i in range(source.n_docs)], "<i8")
        assert source.n_shards > 1 and stored["crcs"] == [zlib.crc32(source[:]), zlib.crc32(lengths)]


def test_a_loader_resumes_on_the_same_tokens_however_they_were_built(tmp_path, texts, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", texts)
    for name, settings in {
        "plain": {},
        "ids": {"id_field": "id"},
        "cut": SMALL,
        "wide": {"dtype": "uint32"},
    }.items():
        tokbin.build(tmp_path / name / "web", path, tiny, **settings)
    for number, part in enumerate((texts[:100], texts[100:101], texts[101:])):
        tokbin.build(
            tmp_path / "appended/web", write_jsonl(tmp_path / f"{number}.jsonl", part), tiny, append=True
        )
    tokbin.Dataset(tmp_path / "written").write("web", texts, tiny)

    loader = tokbin.Loader(tokbin.read_source(tmp_path / "plain/web"), 16, 4)
    state, expected = loader.state_dict(7), loader.batch(7).tokens.tolist()
    for name in ("ids", "cut", "wide", "appended", "written"):
        resumed = tokbin.Loader(tokbin.read_source(tmp_path / name / "web"), 16, 4, state=state)
        assert next(iter(resumed)).tokens.tolist() == expected, name


@pytest.mark.parametrize("other", [["a b", " c", " e"], [" c", "a b", " d"], ["a", " b c", " d"]])
def test_other_tokens_another_order_or_other_boundaries_are_other_data(tmp_path, tiny, other):
    config = tokbin.WriterConfig(append_eos=False)
    for name, docs in {"one": ["a b", " c", " d"], "other": other}.items():
        tokbin.Dataset(tmp_path / name).write("web", docs, tiny, config=config)
    state = tokbin.Loader(tokbin.read_source(tmp_path / "one/web"), 1, 1).state_dict()
    with fails(CompatibilityError, Code.OTHER_DATA, "holds other data"):
        tokbin.Loader(tokbin.read_source(tmp_path / "other/web"), 1, 1, state=state)


def test_a_state_that_0_2_0_saved_on_a_new_source_resumes(corpus):
    source = tokbin.read_source(corpus / "web")
    [build] = json.loads((corpus / "web/meta.json").read_text())["builds"]
    filled = [
        h for h, n in zip(build["manifest_sha256"], build["splits"]["train"]["documents"], strict=True) if n
    ]
    state = tokbin.Loader(source, 16, 4).state_dict(3)
    state["sources"][0]["fingerprint"] = hashlib.sha256("".join(["train", *filled]).encode()).hexdigest()[:16]
    assert (
        tokbin.Loader(source, 16, 4, state=state).state_dict()["sources"][0]["fingerprint"]
        == source.fingerprint
    )
