import os
import pickle
import random
from pathlib import Path

import pytest
from support import fails

from tokbin import ConfigError, ResumeError, StorageError
from tokbin.errors import Code, MissingFileError
from tokbin.storage import concurrently, locate


@pytest.fixture
def root(anywhere):
    return locate(anywhere)


@pytest.mark.parametrize("size", [0, 1, 2 << 20, (17 << 20) + 3])
def test_a_file_appears_whole_and_only_on_commit(root, size):
    data = random.Random(size).randbytes(size)
    with (root / "a/b.bin").create() as file:
        for start in range(0, size, 3_000_001):
            file.write(memoryview(data)[start : start + 3_000_001])
        assert (root / "a/b.bin").stat() is None
        file.commit()
    assert (root / "a/b.bin").read() == data
    assert [(entry.name, entry.size) for entry in root.walk()] == [("a/b.bin", size)]


def test_an_aborted_write_leaves_nothing(root):
    with (root / "big").create() as file:
        file.write(bytes(9 << 20))
    assert list(root.walk()) == []
    assert root.discard_pending() == 0


def test_an_abandoned_write_can_be_discarded(root):
    file = (root / "x/big").create()
    file.write(bytes(9 << 20))
    assert root.discard_pending() == 1
    assert root.discard_pending() == 0
    file.abort()


def test_swap_refuses_a_stale_token(root):
    path = root / "meta.json"
    assert path.swap(b"one", None)
    assert not path.swap(b"other", None)
    _, token = path.read_versioned()
    assert path.swap(b"two", token)
    assert not path.swap(b"three", token)
    assert path.read() == b"two"
    assert [entry.name for entry in root.walk()] == ["meta.json"]


def test_racing_swaps_on_disk_lose_no_update(tmp_path):
    path = locate(tmp_path / "count")
    path.write(b"0")

    def increment(_):
        while True:
            data, token = path.read_versioned()
            if path.swap(b"%d" % (int(data) + 1), token):
                return

    concurrently(increment, range(40), 8)
    assert path.read() == b"40"


def test_listing(root):
    for name in ["a 1+é.txt", "ab/c", "ab/d/e", "b/c"]:
        (root / name).write(b"x")
    assert sorted(entry.name for entry in root.walk("a")) == ["a 1+é.txt", "ab/c", "ab/d/e"]
    assert sorted(entry.name for entry in root.walk(depth=2)) == ["a 1+é.txt", "ab/c", "b/c"]
    assert root.folders() == ["ab", "b"]
    assert (root / "ab").stat() is None
    assert list((root / "a").walk()) == []
    root.delete(["ab/c", "absent"])
    assert [entry.name for entry in (root / "ab").walk()] == ["d/e"]


def test_a_reader_seeks_and_notices_a_replaced_file(root):
    path = pickle.loads(pickle.dumps(root / "in"))
    path.write(b"0123456789")
    entry = path.stat()
    with path.open(entry.size, entry.version) as file:
        file.seek(-3, os.SEEK_END)
        assert file.read() == b"789"
        file.seek(2)
        assert file.read(2) == b"23"
    path.write(b"9876543210!")
    with fails(ResumeError, Code.INPUT_CHANGED, path), path.open(entry.size, entry.version) as file:
        file.read(1)


def test_copy(root):
    (root / "a").write(b"same")
    for _ in range(2):
        (root / "b/c").copy_from(root / "a", 4)
    assert {entry.name: (root / entry.name).read() for entry in root.walk()} == {"a": b"same", "b/c": b"same"}


@pytest.mark.parametrize("size", [0, (16 << 20) + 3])
def test_copy_between_a_disk_and_s3(bucket, tmp_path, size):
    data, disk, store = random.Random(size).randbytes(size), locate(tmp_path), locate(bucket)
    (disk / "a").write(data)
    (store / "b").copy_from(disk / "a", size)
    (disk / "c").copy_from(store / "b", size)
    assert (disk / "c").read() == data
    with fails(MissingFileError, Code.MISSING_FILE, store / "absent"):
        (disk / "d").copy_from(store / "absent", size)
    assert sorted(os.listdir(tmp_path)) == ["a", "c"]


def test_a_folder_is_written_and_deleted_whole(root):
    (root / "kept").write(b"")
    (root / "new").write_folder({"a": b"1", "b/c": b"2"})
    assert {entry.name: entry.size for entry in root.walk()} == {"kept": 0, "new/a": 1, "new/b/c": 1}
    assert (root / "new").is_folder() != root.is_remote and not (root / "kept").is_folder()
    (root / "new").delete_all()
    assert [entry.name for entry in root.walk()] == ["kept"] and not (root / "new").is_folder()


def test_a_pipe_is_told_from_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    assert [locate(tmp_path / name).is_pipe() for name in ("pipe", "file", "absent")] == [True, False, False]


def test_a_missing_file_is_named(root):
    with fails(MissingFileError, Code.MISSING_FILE, root / "absent"):
        (root / "absent").read()


def test_a_missing_bucket_is_named(bucket):
    with fails(StorageError, Code.NO_SUCH_BUCKET, "s3://absent/x"):
        (locate("s3://absent") / "x").read()


def test_a_link_back_up_is_not_followed_for_ever(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/file").touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    assert [entry.name for entry in locate(tmp_path).walk()] == ["sub/file"]


@pytest.mark.parametrize("path", ["gs://bucket/x", Path("s3://bucket/x"), "", "s3://", 3])
def test_other_addresses_are_not_taken_for_folders(path):
    with fails(ConfigError, Code.BAD_ARGUMENT):
        locate(path)
