import hashlib
import json
import lzma
import subprocess

import pytest
from support import OLD, TOKBIN, documents, fails, stored_files, upload, versions, wait_until, zstd

import tokbin
from tokbin import unpack_pack, verify_source
from tokbin.errors import Code
from tokbin.storage import locate


@pytest.mark.parametrize("form", ["tar", "folder", "xz"])
def test_a_pack_of_0_1_is_migrated(tmp_path, form):
    pack = OLD / "prose.tbpack.tar"
    if form != "tar":
        subprocess.run(["tar", "-xf", pack, "-C", tmp_path], check=True)
        pack = tmp_path / "prose.tbpack"
    if form == "xz":
        manifest = json.loads((pack / "manifest.json").read_text()) | {"method": "lzma"}
        for file in manifest["files"]:
            stored = lzma.compress(zstd.decompress((pack / file["stored"]).read_bytes()), preset=0)
            file.update(stored=file["path"] + ".xz", stored_sha256=hashlib.sha256(stored).hexdigest())
            (pack / file["stored"]).write_bytes(stored)
        (pack / "manifest.json").write_text(json.dumps(manifest))
    assert verify_source(pack).ok
    source = unpack_pack(pack, tmp_path / "corpus").path
    for split, facts in json.loads((OLD / "expected.json").read_text())["sources"]["prose"].items():
        assert documents(source, split) == [document["tokens"] for document in facts["documents"]]
    before = versions(tmp_path)
    assert not unpack_pack(pack, tmp_path / "corpus").changed
    assert versions(tmp_path) == before and len(locate(source).folders()) == 2


@pytest.fixture
def killed(tmp_path):
    """A corpus into which an old pack was being unpacked."""
    into = tmp_path / "gpu/corpus"
    with subprocess.Popen([*TOKBIN, "unpack", "-", "--into", into], stdin=subprocess.PIPE) as receiver:
        try:
            receiver.stdin.write((OLD / "prose.tbpack.tar").read_bytes().rstrip(b"\0"))
            receiver.stdin.flush()
            wait_until(lambda: list(tmp_path.rglob("*.bin")))
        finally:
            receiver.kill()
    return into


def test_clean_removes_what_a_killed_run_left(killed, tmp_path):
    with fails(tokbin.ConfigError, Code.SOURCE_IN_USE):
        tokbin.clean_source(killed)
    tokbin.clean_source(killed, force=True)
    assert not stored_files(tmp_path)


def test_so_does_the_next_run(killed, tmp_path, tmp_path_factory):
    undisturbed = tmp_path_factory.mktemp("undisturbed")
    for into in (killed, undisturbed / "gpu/corpus"):
        unpack_pack(OLD / "prose.tbpack.tar", into)
    assert stored_files(tmp_path) == stored_files(undisturbed)


def test_it_replaces_the_source_that_it_was_made_of_only_on_request(anywhere, tmp_path):
    pack, target = OLD / "prose.tbpack.tar", upload(OLD / "corpus/prose", f"{anywhere}/prose")
    with fails(tokbin.FormatError, Code.OLD_SCHEMA):
        unpack_pack(pack, anywhere)
    assert stored_files(target) == stored_files(OLD / "corpus/prose")
    unpack_pack(pack, anywhere, overwrite=True)
    tokbin.clean_source(target)
    assert stored_files(target) == stored_files(unpack_pack(pack, tmp_path / "elsewhere").path)
