import io
import tarfile
import zipfile

import pytest
from support import fails, write_bytes

from tokbin import DataError
from tokbin.errors import Code


def archive(kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as packed:
            packed.writestr("a.txt", "a")
    else:
        with tarfile.open(fileobj=buffer, mode="w") as packed:
            packed.addfile(tarfile.TarInfo("a.txt"))
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json.gz", "a.csv", "a.parquet", "a.arrow"])
@pytest.mark.parametrize(
    ("data", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><title>404</title></html>", "web page"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "web page"),
        (archive("zip"), "zip archive"),
        (archive("tar"), "tar archive"),
    ],
    ids=range(5),
)
def test_an_impostor_is_called_what_it_is(tmp_path, read, name, data, what):
    (tmp_path / name).write_bytes(data)
    with fails(DataError, Code.UNREADABLE_INPUT, name, what):
        read(tmp_path / name)


def test_web_pages_can_be_documents(tmp_path, read):
    assert read(write_bytes(tmp_path / "a.html", b"<html>"), format="text") == {0: "<html>"}
