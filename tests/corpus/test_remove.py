import os

import pytest
from support import fails, stop_partway, stored_files, write_bytes

import tokbin
from tokbin import ConfigError, FormatError, IntegrityError, ResumeError
from tokbin.errors import Code
from tokbin.jobs.heartbeat import heartbeat
from tokbin.storage import locate


def test_clean_removes_unfinished_and_replaced_builds_and_abandoned_writes(anywhere, data, tiny):
    source = locate(anywhere) / "web"
    tokbin.build(source, data, tiny)
    kept = tokbin.build(source, data, tiny, bos=True, overwrite=True).build
    stop_partway(source, data, tiny, overwrite=True, unit_size="8K")
    stop_partway(locate(anywhere) / "half", data, tiny, unit_size="8K")
    (abandoned := (source / kept / "train-00009-00.bin").create()).write(bytes(9 << 20))
    result = tokbin.clean_source(anywhere)
    assert (len(result.removed), result.n_abandoned_writes) == (3, 1)
    assert (locate(anywhere).folders(), source.folders()) == (["web"], [kept])
    assert tokbin.verify_source(source).ok
    abandoned.abort()


@pytest.mark.parametrize("remove", ["clean_source", "remove_source"])
def test_a_source_being_written_is_refused(tmp_path, data, tiny, remove):
    build = locate(tmp_path / "web") / tokbin.build(tmp_path / "web", data, tiny).build
    with heartbeat(build):
        with fails(ConfigError, Code.SOURCE_IN_USE, "--force"):
            getattr(tokbin, remove)(tmp_path / "web")
        os.utime(f"{build}/heartbeat.json", (0, 0))
        getattr(tokbin, remove)(tmp_path / "web")
    assert (tmp_path / "web").exists() == (remove == "clean_source")


def test_a_build_that_was_cleaned_away_is_not_published(tmp_path, data, tiny):
    def clean(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes == 0:
            tokbin.clean_source(tmp_path / "web", force=True)

    with fails(ResumeError, Code.PUBLISH_CONFLICT):
        tokbin.build(tmp_path / "web", data, tiny, observer=clean)


def test_a_damaged_meta_does_not_make_every_build_look_unused(tmp_path, data, tiny):
    build = tokbin.build(tmp_path / "web", data, tiny).build
    (tmp_path / "web/meta.json").write_text("{")
    with fails(IntegrityError, Code.DAMAGED_FILE):
        tokbin.clean_source(tmp_path / "web")
    assert list((tmp_path / "web" / build).glob("*.bin"))


def test_rm_deletes_only_sources_and_only_their_files(tmp_path, data, tiny, cli):
    tokbin.build(tmp_path / "corpus/web", data, tiny)
    mine = [
        write_bytes(tmp_path / name, b"{}")
        for name in ("corpus/web/notes.md", "other/meta.json", "other/0123456789abcdef/plan.json")
    ]
    for path in (tmp_path / "corpus", tmp_path / "other", data, tmp_path / "absent"):
        with fails(FormatError, Code.NOT_A_SOURCE):
            tokbin.remove_source(path)
    assert cli("rm", tmp_path / "corpus/web")["exit_code"] == 2
    assert cli("rm", tmp_path / "corpus/web", "--yes")["exit_code"] == 0
    assert list((tmp_path / "corpus/web").iterdir()) == mine[:1] and all(path.exists() for path in mine)


def test_rm_deletes_a_source_of_0_1_and_clean_leaves_it(old):
    before = stored_files(old / "prose")
    assert tokbin.clean_source(old).n_bytes == 0 and stored_files(old / "prose") == before
    del before["meta.json"]
    assert tokbin.remove_source(old / "prose").n_bytes == sum(map(len, before.values()))
    assert not (old / "prose").exists()


def test_a_lost_meta_is_damage_and_its_build_is_not_cleaned_away(tmp_path, data, tiny):
    tokbin.build(tmp_path / "corpus/web", data, tiny)
    (meta := tmp_path / "corpus/web/meta.json").unlink()
    assert [problem.file for problem in tokbin.verify_source(tmp_path / "corpus").problems] == [str(meta)]
    with fails(IntegrityError, Code.DAMAGED_FILE, meta, "--force"):
        tokbin.clean_source(tmp_path / "corpus")
    tokbin.build(tmp_path / "corpus/web", resume=True)
    assert tokbin.verify_source(tmp_path / "corpus").ok
    assert tokbin.Dataset(tmp_path / "corpus").clean("absent").removed == []
