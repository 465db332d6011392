import json
import shutil
import subprocess
from pathlib import Path

import pytest
from support import OLD, TOKBIN, fails, stored_files, zstd

import tokbin
from tokbin import pack_source, unpack_pack, verify_source
from tokbin.errors import Code
from tokbin.packs import reader, unpack


@pytest.fixture
def small_chunks(monkeypatch):
    for module in (reader, unpack):
        monkeypatch.setattr(module, "CHUNK_BYTES", 3000)


@pytest.mark.parametrize(("tar", "method"), [(True, "zstd"), (False, "lzma")])
def test_a_source_comes_back_byte_for_byte(corpus, anywhere, small_chunks, tar, method):
    packed = pack_source(corpus / "books", anywhere, tar=tar, method=method)
    assert str(packed.path) == f"{anywhere}/books.tbpack{'.tar' * tar}"
    assert packed.stored_bytes == sum(map(len, stored_files(anywhere).values())) < packed.n_bytes * 1.5
    assert verify_source(packed.path).ok
    assert str(unpack_pack(packed.path).path) == f"{anywhere}/books"
    assert stored_files(f"{anywhere}/books") == stored_files(corpus / "books")
    assert verify_source(f"{anywhere}/books").ok


def test_the_bytes_depend_on_the_content_alone_and_common_tools_read_them(corpus, tmp_path, small_chunks):
    shutil.copytree(corpus / "web", tmp_path / "copy/web", copy_function=shutil.copyfile)
    pack = pack_source(corpus / "web", tmp_path, tar=True).path
    assert pack_source(tmp_path / "copy/web", tar=True).path.read_bytes() == pack.read_bytes()
    subprocess.run(["tar", "-xf", pack, "-C", tmp_path], check=True)
    assert stored_files(tmp_path / "web.tbpack") == stored_files(pack_source(tmp_path / "copy/web").path)
    chunks = sorted(tmp_path.glob("web.tbpack/web/*/tokenizer/tokenizer.json.*"))
    (original,) = corpus.glob("web/*/tokenizer/tokenizer.json")
    assert len(chunks) > 1
    assert zstd.decompress(b"".join(map(Path.read_bytes, chunks))) == original.read_bytes()


def test_a_pipe_carries_a_corpus_and_nothing_else(corpus, tmp_path):
    send = [*TOKBIN, "pack", corpus, "--tar", "--out", "-", "--json"]
    with subprocess.Popen(send, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as sender:
        subprocess.run([*TOKBIN, "unpack", "-", "--into", tmp_path / "gpu"], stdin=sender.stdout, check=True)
        assert json.load(sender.stderr)["result"]["sources"] == ["books", "code", "web"]
    assert stored_files(tmp_path / "gpu") == stored_files(corpus)


def test_a_closed_pipe_is_an_error_and_no_traceback(corpus):
    with subprocess.Popen(
        [*TOKBIN, "pack", corpus, "--out", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as sender:
        sender.stdout.close()
        printed = sender.stderr.read().decode()
    assert (sender.returncode, len(printed.splitlines())) == (1, 3) and "closed the pipe" in printed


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
    assert verify_source(pack).ok


def test_an_unfinished_source_is_left_out_with_a_warning(own_corpus, tmp_path):
    (own_corpus / "code/meta.json").unlink()
    with fails(tokbin.TokbinError, Code.STRICT, "unfinished"):
        pack_source(own_corpus, strict=True)
    assert not (tmp_path / "corpus.tbpack").exists()
    packed = pack_source(own_corpus)
    assert packed.sources == ["books", "web"] and "mix.json names code" in packed.issues[1].message


def test_bad_arguments_are_named(corpus, tmp_path, cli):
    for arguments, code in [
        (["pack", corpus, "--level", 23], Code.BAD_ARGUMENT),
        (["pack", tmp_path / "absent"], Code.NOT_A_SOURCE),
        (["pack", OLD / "corpus", "--out", tmp_path], Code.OLD_SCHEMA),
        (["unpack", corpus / "mix.json", "--into", tmp_path], Code.NOT_A_PACK),
        (["unpack", tmp_path / "absent.tbpack.tar"], Code.NOT_A_PACK),
        (["unpack", corpus, "--name", "../up"], Code.BAD_ARGUMENT),
    ]:
        assert cli(*arguments)["error"]["code"] == code
    assert not stored_files(tmp_path)
