"""Each way for a pack to be malformed is refused, with nothing published."""

import io
import json
import random
import tarfile

import pytest
from support import OLD, fails

import tokbin
from tokbin import pack_source, unpack_pack, verify_source
from tokbin.errors import Code
from tokbin.format import records
from tokbin.format.meta import seal
from tokbin.format.plan import StoredFile
from tokbin.packs.contents import compress
from tokbin.storage import locate

OLD_PACK = OLD / "prose.tbpack.tar"


@pytest.fixture
def folder(corpus, tmp_path):
    return pack_source(corpus / "books", tmp_path).path


@pytest.fixture
def tar(corpus, tmp_path):
    return pack_source(corpus / "books", tmp_path, tar=True).path


def refused(pack, *fragments):
    assert not verify_source(pack).ok
    with fails(tokbin.IntegrityError, Code.DAMAGED_PACK, *fragments):
        unpack_pack(pack, pack.parent / "out")
    assert not list(pack.parent.rglob("meta.json")) and not list(pack.parent.rglob("*.tokbin-tmp"))


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def restate(folder, change):
    manifest = json.loads((folder / "manifest.json").read_bytes())
    del manifest["sha256"]
    change(manifest)
    (folder / "manifest.json").write_bytes(seal(records.dump(manifest)))


def first_shard(folder):
    chunk = min(folder.glob("*/*/*.bin.*"))
    return chunk, str(chunk.relative_to(folder)).removesuffix(".000000.zst")


def test_any_flipped_bit_or_cut_in_a_tar_is_found(tar):
    data, rng = tar.read_bytes(), random.Random(0)
    checksum_field = range(148 * 8, 156 * 8)
    for bit in [*checksum_field, *rng.sample(range(len(data) * 8), 150)]:
        tar.write_bytes(flipped(data, bit))
        assert not verify_source(tar).ok, bit
    for size in [0, len(data) - 1024, len(data) - 1, *rng.sample(range(len(data)), 10)]:
        tar.write_bytes(data[:size])
        refused(tar, "ends early")


def test_each_damaged_file_of_a_folder_is_named(folder):
    rng = random.Random(0)
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        data = path.read_bytes()
        path.write_bytes(flipped(data, rng.randrange(len(data) * 8)))
        assert [problem.file for problem in verify_source(folder).problems] == [str(path)]
        path.write_bytes(data)
    lost = sorted(folder.glob("*/*/*.bin.*"))[:2]
    for path in lost:
        path.unlink()
    assert [problem.file for problem in verify_source(folder).problems] == list(map(str, lost))
    refused(folder, lost[0])
    (folder / "manifest.json").unlink()
    refused(folder, "did not finish")


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("name", "kind", "why"),
    [
        ("a.tbpack/link", tarfile.SYMTYPE, "is a link"),
        ("a.tbpack/link", tarfile.LNKTYPE, "is a link"),
        ("a.tbpack/../../up", tarfile.REGTYPE, "leaves the target"),
        ("a.tbpack/extra", tarfile.REGTYPE, "does not call for"),
    ],
)
def test_a_foreign_member_is_refused(tar, is_old, name, kind, why):
    if is_old:
        tar.write_bytes(OLD_PACK.read_bytes())
    member = tarfile.TarInfo(name)
    member.type = kind
    with tarfile.open(tar, "a") as archive:
        archive.addfile(member, io.BytesIO())
    refused(tar, why)


def test_a_link_in_a_folder_is_refused(folder, tmp_path):
    chunk, _ = first_shard(folder)
    chunk.symlink_to(chunk.rename(tmp_path / "elsewhere"))
    refused(folder, "is a link")


@pytest.mark.parametrize(
    ("path", "why"), [("books/../../up", "leaves the target"), ("books/0/extra", "belongs to none")]
)
def test_a_manifest_cannot_add_a_file(folder, path, why):
    restate(folder, lambda manifest: manifest["files"].update({path: StoredFile.of(b"")}))
    locate(folder / "books/0/extra.000000.zst").write(compress(b"", "zstd", 3))
    refused(folder, why)


def test_a_chunk_cannot_inflate_past_its_size(folder):
    first_shard(folder)[0].write_bytes(compress(bytes(10 << 20), "zstd", 3))
    refused(folder, "inflates past")


def test_nor_can_a_file_of_an_old_pack(tar):
    tar.write_bytes(OLD_PACK.read_bytes().replace(b'"n_bytes": 13935', b'"n_bytes": 10000'))
    refused(tar, "inflates past")


def test_the_source_has_the_last_word_on_hashes(folder):
    chunk, path = first_shard(folder)
    chunk.write_bytes(compress(b"other", "zstd", 3))
    restate(folder, lambda manifest: manifest["files"].update({path: StoredFile.of(b"other")}))
    refused(folder, path, "lacks the file")


def test_too_little_disk_is_said_before_starting(folder, tmp_path):
    restate(folder, lambda manifest: manifest["files"].update({first_shard(folder)[1]: [1 << 60, ""]}))
    with fails(tokbin.StorageError, Code.DISK_FULL, "are free"):
        unpack_pack(folder, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_newer_pack_is_not_called_damaged(folder):
    restate(folder, lambda manifest: manifest.update(format_version=3))
    with fails(tokbin.FormatError, Code.NOT_A_PACK, "upgrade"):
        unpack_pack(folder)
