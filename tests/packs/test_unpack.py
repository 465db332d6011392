import shutil
import subprocess

import pytest
from support import OLD, ROOT, TOKBIN, fails, stored_files, upload, versions, wait_until

import tokbin
from tokbin import pack_source, unpack_pack
from tokbin.errors import Code
from tokbin.storage import locate


def test_a_corpus_goes_beside_its_pack_or_is_named_by_into(corpus, tmp_path):
    pack = pack_source(corpus, tmp_path).path
    for options, where in [({}, "corpus"), ({"into": tmp_path / "a"}, "a"), ({"name": "b"}, "b")]:
        assert unpack_pack(pack, **options).path == tmp_path / where
        assert stored_files(tmp_path / where) == stored_files(corpus)


def test_a_plain_source_is_fetched_from_s3(corpus, bucket, tmp_path):
    address = upload(corpus / "books", f"{bucket}/books")
    assert stored_files(unpack_pack(address, tmp_path, name="novels").path) == stored_files(corpus / "books")
    with fails(tokbin.ConfigError, Code.BAD_ARGUMENT, "--into"):
        unpack_pack(address)


def test_a_kill_publishes_nothing_and_keeps_what_was_verified(corpus, tmp_path):
    pack, into = pack_source(corpus, tmp_path, tar=True).path, tmp_path / "gpu"
    with subprocess.Popen([*TOKBIN, "unpack", "-", "--into", into], stdin=subprocess.PIPE) as receiver:
        try:
            receiver.stdin.write(pack.read_bytes()[:-1024])
            receiver.stdin.flush()
            wait_until(lambda: len(list(into.glob("*/*/*.bin"))) > 3)
        finally:
            receiver.kill()
    assert list(into.glob("*/*/heartbeat.json"))
    assert not list(into.glob("*/meta.json")) and not (into / "mix.json").exists()
    spoilt, *others = into.glob("*/*/*.bin")
    spoilt.write_bytes(bytes(spoilt.stat().st_size))
    inodes = [path.stat().st_ino for path in others]
    unpack_pack(pack, into)
    assert stored_files(into) == stored_files(corpus) and inodes == [path.stat().st_ino for path in others]


def test_unpacking_again_changes_nothing(corpus, tmp_path, cli):
    pack = cli("pack", corpus, "--out", tmp_path, "--tar")["result"]["path"]
    assert cli("unpack", pack)["result"]["changed"]
    before = versions(tmp_path)
    again = cli("unpack", pack, "--strict")
    assert (again["exit_code"], again["result"]["changed"], versions(tmp_path)) == (0, False, before)


@pytest.mark.parametrize("other", ["mix.json", "web"])
def test_what_differs_is_replaced_only_on_request(corpus, tmp_path, other):
    pack, into = pack_source(corpus, tmp_path, tar=True).path, tmp_path / "gpu"
    shutil.copytree(corpus / "books", into / ("web" if other == "web" else "books"))
    if other == "mix.json":
        (into / other).write_text('{"books": 1}')
    before = stored_files(into)
    with fails(tokbin.ConfigError, Code.TARGET_EXISTS, into / other, "--overwrite"):
        unpack_pack(pack, into)
    assert stored_files(into) == before
    unpack_pack(pack, into, overwrite=True)
    assert stored_files(into) == before | stored_files(corpus)


def test_the_first_packs_of_this_format_still_unpack(tmp_path):
    unpack_pack(ROOT / "tests/data/schema-2/corpus.tbpack.tar", tmp_path)
    assert stored_files(tmp_path) == stored_files(ROOT / "tests/data/schema-2/corpus")


@pytest.mark.parametrize("remove", ["clean_source", "remove_source"])
def test_the_files_of_a_replaced_0_1_source_stay_until_they_are_removed(corpus, anywhere, remove):
    target = upload(OLD / "corpus/prose", f"{anywhere}/prose")
    old_files = stored_files(target)
    del old_files["meta.json"]
    (locate(target) / "train-99999.bin").write(b"mine")
    unpack_pack(corpus / "books", anywhere, name="prose", overwrite=True)
    assert old_files.items() <= stored_files(target).items()
    assert getattr(tokbin, remove)(target).n_bytes >= sum(map(len, old_files.values()))
    kept = stored_files(corpus / "books") if remove == "clean_source" else {}
    assert stored_files(target) == kept | {"train-99999.bin": b"mine"}
