import json
from pathlib import Path

import pytest
from support import OLD, documents, expected_ids, flip_a_bit, versions, write_jsonl

import tokbin
from release.made import BUILDS, DATA, INPUTS, TINY, build, contents, files, write

CORPUS = DATA / "corpus"
each_built_source = pytest.mark.parametrize("name", BUILDS)


def test_every_source_opens_whole(expected):
    assert tokbin.verify_source(CORPUS).ok and tokbin.verify_source(DATA / "migrated").ok
    for key, held in expected["sources"].items():
        path, split = key.split()
        # 0.2.0 gave a document from Python its number for a line.
        origins = [[*rest, file, file and line] for *rest, file, line in held["origins"]]
        assert contents(DATA / path, split) == held | {"origins": origins}, key


@each_built_source
@pytest.mark.parametrize("alone", [True, False], ids=["resume alone", "same command"])
def test_a_stopped_build_ends_as_if_undisturbed(name, alone, copy):
    source = copy(f"stopped/{name}")
    committed = {(key, version) for key, version in versions(source).items() if key.endswith("-00.json")}
    tokbin.build(source, resume=True) if alone else build(source)
    assert files(source) == files(CORPUS / name)
    assert committed and committed <= versions(source).items()


def test_a_stopped_write_from_python_ends_as_if_undisturbed(copy):
    source = copy("stopped/python")
    assert write(source.parent, resume=True).changed
    assert files(source) == files(CORPUS / "python")


@each_built_source
@pytest.mark.parametrize("pattern", ["*.bin", "*.ends", "0*.json", "*.skipped.jsonl", "*-0*"])
def test_damaged_and_lost_files_come_back_byte_for_byte(name, pattern, copy):
    source = copy(f"corpus/{name}")
    harmed = list(source.glob(f"*/{pattern}"))
    for harm in (flip_a_bit, Path.unlink):
        for path in harmed:
            harm(path)
        assert harmed and not tokbin.verify_source(source).ok
        tokbin.repair_source(source, workers=1)
        assert files(source) == files(CORPUS / name)


@each_built_source
def test_the_same_command_changes_nothing(name, copy):
    source = copy(f"corpus/{name}")
    before = versions(source)
    assert not build(source).changed
    assert not build(source, append=True).changed
    assert not tokbin.build(source, resume=True).changed
    assert versions(source) == before


def test_the_same_command_line_resumes_and_then_changes_nothing(copy, cli):
    source = copy("stopped/web")
    flags = "--id-field id --valid 0.25 --unit-size 2000 --shard-size 300".split()
    command = ["build", source, "--from", INPUTS / "web", "--tokenizer", TINY, *flags]
    assert cli(*command)["exit_code"] == 0 and files(source) == files(CORPUS / "web")
    before = versions(source)
    assert cli(*command)["exit_code"] == cli(*command, "--append")["exit_code"] == 0
    assert versions(source) == before


def test_the_same_write_from_python_changes_nothing(copy):
    source = copy("corpus/python")
    before = versions(source)
    assert not write(source.parent, resume=True).changed
    assert versions(source) == before


def test_the_same_migration_changes_nothing(copy):
    target = copy("migrated")
    before = versions(target)
    tokbin.migrate_source(OLD / "corpus", target)
    assert versions(target) == before


@pytest.mark.parametrize(
    ("pack", "corpus", "source"),
    [("grown.tbpack", "corpus", "grown"), ("migrated.tbpack.tar", "migrated", "")],
)
def test_a_pack_unpacks_and_changes_nothing_where_it_already_is(pack, corpus, source, copy, tmp_path):
    pack = DATA / "packs" / pack
    assert tokbin.verify_source(pack).ok
    tokbin.unpack_pack(pack, tmp_path / "new")
    assert files(tmp_path / "new" / source) == files(DATA / corpus / source)

    there = copy(corpus)
    before = versions(there)
    assert not tokbin.unpack_pack(pack, there).changed
    assert versions(there) == before


@pytest.mark.parametrize("name", ["tables", "grown"])
def test_new_files_can_be_appended(name, copy, tmp_path):
    source, texts = copy(f"corpus/{name}"), ["the new river", "and its shard"]
    tokbin.build(source, write_jsonl(tmp_path / "new.jsonl", texts), append=True)
    assert documents(source) == documents(CORPUS / name) + expected_ids(TINY, texts)
    assert tokbin.verify_source(source).ok


def what_a_new_build_keeps(source):
    meta = json.loads((source / "meta.json").read_text())
    folders = [files(source / each["name"]) for each in meta["builds"]]
    kinds = (".bin", ".ends", ".origins", ".ids")
    shards = [{name: data for name, data in folder.items() if name.endswith(kinds)} for folder in folders]
    return meta["schema_version"], meta["vocabulary"]["fingerprint"], shards


@each_built_source
def test_a_new_build_writes_the_same_shards(name, tmp_path):
    for call in range(len(BUILDS[name])):
        build(tmp_path / name, call)
    assert what_a_new_build_keeps(tmp_path / name) == what_a_new_build_keeps(CORPUS / name)


def test_a_new_write_from_python_writes_the_same_shards(tmp_path):
    write(tmp_path)
    assert what_a_new_build_keeps(tmp_path / "python") == what_a_new_build_keeps(CORPUS / "python")
