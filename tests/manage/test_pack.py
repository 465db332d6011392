"""Packing and unpacking: round trips, pipes, interruptions and what is in the way."""

import hashlib
import json
import lzma
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, TOKBIN, documents, fails, upload, wait_until, zstd

import tokbin
from tokbin.errors import Code
from tokbin.manage.packs import supply, unpack
from tokbin.manage.packs.pack import pack_source
from tokbin.manage.packs.unpack import unpack_pack
from tokbin.manage.packs.verify import is_pack, verify_pack
from tokbin.storage import locate

FIXTURES = ROOT / "tests/data"


def tree(path):
    return {entry.name: (locate(path) / entry.name).read() for entry in locate(path).walk()}


def versions(path):
    return {entry.name: entry.version for entry in locate(path).walk()}


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (supply, unpack):
        monkeypatch.setattr(module, "PIECE_BYTES", 3000)


@pytest.mark.parametrize(("tar", "method"), [(True, "zstd"), (False, "lzma")])
def test_a_source_comes_back_byte_for_byte(corpus, anywhere, small_pieces, tar, method):
    packed = pack_source(corpus / "books", anywhere, tar=tar, method=method)
    assert str(packed.path) == f"{anywhere}/books.tbpack{'.tar' * tar}"
    assert packed.stored_bytes == sum(map(len, tree(anywhere).values())) < packed.n_bytes * 1.5
    assert is_pack(locate(packed.path)) and verify_pack(locate(packed.path)).ok
    assert str(unpack_pack(packed.path).path) == f"{anywhere}/books"
    assert tree(f"{anywhere}/books") == tree(corpus / "books")
    assert not is_pack(locate(f"{anywhere}/books"))


def test_a_corpus_goes_beside_its_pack_or_is_named_by_into(corpus, tmp_path):
    pack = pack_source(corpus, tmp_path).path
    for options, where in [({}, "corpus"), ({"into": tmp_path / "a"}, "a"), ({"name": "b"}, "b")]:
        assert unpack_pack(pack, **options).path == tmp_path / where
        assert tree(tmp_path / where) == tree(corpus)


def test_the_bytes_depend_on_the_content_alone_and_common_tools_read_them(corpus, tmp_path, small_pieces):
    shutil.copytree(corpus / "web", tmp_path / "copy/web", copy_function=shutil.copyfile)
    pack = pack_source(corpus / "web", tmp_path, tar=True).path
    assert pack_source(tmp_path / "copy/web", tar=True).path.read_bytes() == pack.read_bytes()
    subprocess.run(["tar", "-xf", pack, "-C", tmp_path], check=True)
    assert tree(tmp_path / "web.tbpack") == tree(pack_source(tmp_path / "copy/web").path)
    pieces = sorted(tmp_path.glob("web.tbpack/web/*/tokenizer/tokenizer.json.*"))
    (original,) = corpus.glob("web/*/tokenizer/tokenizer.json")
    assert len(pieces) > 1
    assert zstd.decompress(b"".join(map(Path.read_bytes, pieces))) == original.read_bytes()


def test_a_plain_source_is_fetched_from_s3(corpus, bucket, tmp_path):
    address = upload(corpus / "books", f"{bucket}/books")
    assert tree(unpack_pack(address, tmp_path, name="novels").path) == tree(corpus / "books")
    with fails(tokbin.ConfigError, Code.BAD_ARGUMENT, "--into"):
        unpack_pack(address)


def test_a_pipe_carries_a_corpus_and_nothing_else(corpus, tmp_path):
    send = [*TOKBIN, "pack", corpus, "--tar", "--out", "-", "--json"]
    with subprocess.Popen(send, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as sender:
        subprocess.run([*TOKBIN, "unpack", "-", "--into", tmp_path / "gpu"], stdin=sender.stdout, check=True)
        assert json.load(sender.stderr)["result"]["sources"] == ["books", "code", "web"]
    assert tree(tmp_path / "gpu") == tree(corpus)


def test_a_closed_pipe_is_an_error_and_no_traceback(corpus):
    with subprocess.Popen(
        [*TOKBIN, "pack", corpus, "--out", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as sender:
        sender.stdout.close()
        printed = sender.stderr.read().decode()
    assert (sender.returncode, len(printed.splitlines())) == (1, 3) and "closed the pipe" in printed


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
    assert tree(into) == tree(corpus) and inodes == [path.stat().st_ino for path in others]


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
    before = tree(into)
    with fails(tokbin.ConfigError, Code.TARGET_EXISTS, into / other, "--overwrite"):
        unpack_pack(pack, into)
    assert tree(into) == before
    unpack_pack(pack, into, overwrite=True)
    assert tree(into) == before | tree(corpus)


@pytest.mark.parametrize("tar", [True, False])
def test_a_damaged_source_does_not_replace_a_good_pack(corpus, tmp_path, tar):
    source = shutil.copytree(corpus / "books", tmp_path / "books")
    pack = pack_source(source, tar=tar, method="lzma").path
    with fails(tokbin.ConfigError, Code.TARGET_EXISTS, pack):
        pack_source(source, tar=tar)
    pack_source(source, tar=tar, overwrite=True)
    assert not list(tmp_path.rglob("*.xz"))
    shard = min(source.glob("*/*.bin"))
    shard.write_bytes(shard.read_bytes()[::-1])
    with fails(tokbin.IntegrityError, Code.DAMAGED_FILE, shard):
        pack_source(source, tar=tar, overwrite=True)
    assert verify_pack(locate(pack)).ok


def test_an_unfinished_source_is_left_out_with_a_warning(corpus, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "corpus")
    (copy / "code/meta.json").unlink()
    with fails(tokbin.TokbinError, Code.STRICT, "unfinished"):
        pack_source(copy, strict=True)
    assert not (tmp_path / "corpus.tbpack").exists()
    packed = pack_source(copy)
    assert packed.sources == ["books", "web"] and "mix.json names code" in packed.issues[1].message


def test_bad_arguments_are_named(corpus, tmp_path, cli):
    for arguments, code in [
        (["pack", corpus, "--level", 23], Code.BAD_ARGUMENT),
        (["pack", tmp_path / "absent"], Code.NOT_A_SOURCE),
        (["pack", FIXTURES / "tokbin-0.1/corpus", "--out", tmp_path], Code.OLD_SCHEMA),
        (["unpack", corpus / "mix.json", "--into", tmp_path], Code.NOT_A_PACK),
        (["unpack", tmp_path / "absent.tbpack.tar"], Code.NOT_A_PACK),
        (["unpack", corpus, "--name", "../up"], Code.BAD_ARGUMENT),
    ]:
        assert cli(*arguments)["error"]["code"] == code
    assert not tree(tmp_path)


def test_the_first_packs_of_this_format_still_unpack(tmp_path):
    unpack_pack(FIXTURES / "schema-2/corpus.tbpack.tar", tmp_path)
    assert tree(tmp_path) == tree(FIXTURES / "schema-2/corpus")


@pytest.mark.parametrize("form", ["tar", "folder", "xz"])
def test_a_pack_of_0_1_is_migrated(tmp_path, form):
    pack = FIXTURES / "tokbin-0.1/prose.tbpack.tar"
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
    assert verify_pack(locate(pack)).ok
    source = unpack_pack(pack, tmp_path / "corpus").path
    for split, facts in json.loads((FIXTURES / "tokbin-0.1/expected.json").read_text())["sources"][
        "prose"
    ].items():
        assert documents(source, split) == [document["tokens"] for document in facts["documents"]]
    before = versions(tmp_path)
    assert not unpack_pack(pack, tmp_path / "corpus").changed
    assert versions(tmp_path) == before and not list(tmp_path.rglob(".tokbin*"))
