"""Encodings and byte order marks."""

import io
import json
import tarfile
import zipfile

import pytest
from support import fails, write_bytes

from tokbin import ConfigError, DataError
from tokbin.errors import Code


def spelled(name, text, encoding):
    record = json.dumps({"text": text}, ensure_ascii=False)
    return {"a.txt": text, "a.jsonl": record, "a.json": f"[{record}]"}[name].encode(encoding)


each_name = pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json"])


@each_name
@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "café “x”"), ("shift_jis", "ソ表"), ("gb18030", "中文")]
)
def test_a_legacy_encoding_is_skipped_until_it_is_named(tmp_path, read, name, encoding, text):
    path = write_bytes(tmp_path / name, spelled(name, text, encoding))
    assert read(path, encoding=encoding) == {0: text}
    try:
        assert read(path) == {0: ("invalid-utf8",)}
    except DataError as error:  # Shift JIS has backslashes inside its characters
        assert "--encoding" in error.fix and (name, encoding) == ("a.json", "shift_jis")


@each_name
def test_utf8_is_not_garbled_by_a_wrong_encoding(tmp_path, read, name):
    path = write_bytes(tmp_path / name, spelled(name, "café", "utf-8"))
    with fails(DataError, Code.WRONG_ENCODING, path, "valid UTF-8"):
        read(path, encoding="latin-1")
    path.write_bytes(spelled(name, "café", "utf-8-sig"))
    assert read(path, encoding="latin-1") == {0: "café"}


@each_name
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_must_be_named(tmp_path, read, name, encoding):
    path = write_bytes(tmp_path / name, spelled(name, "hello", encoding))
    with fails(DataError, Code.WRONG_ENCODING, path, f"--encoding {encoding}"):
        read(path)
    assert read(path, encoding=encoding) == {0: "hello"}


def test_bytes_that_the_encoding_lacks_spoil_one_record(tmp_path, read):
    path = write_bytes(tmp_path / "a.jsonl", b'{"text": "\xe9"}\n{"text": "\x81"}\n{"text": "b"}')
    assert read(path, encoding="cp1252") == {0: "é", 1: ("invalid-utf8",), 2: "b"}


@pytest.mark.parametrize("encoding", ["utf-9", "hex", "rot13"])
def test_an_unknown_encoding(tmp_path, read, encoding):
    with fails(ConfigError, Code.BAD_ARGUMENT, "--encoding", encoding):
        read(write_bytes(tmp_path / "a.txt", b"a"), encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize(
    "text", ["Съешь же ещё этих булок", "مرحبا بالعالم", "नमस्ते दुनिया", "ภาษาไทย", "hello"]
)
def test_no_alphabet_in_a_wide_encoding_passes_for_utf8(tmp_path, read, text, encoding):
    path = write_bytes(tmp_path / "a.txt", text.encode(encoding))
    with fails(DataError, Code.WRONG_ENCODING, "--encoding"):
        read(path)
    assert read(path, encoding=encoding) == {0: text}


@pytest.mark.parametrize(
    "text", ["hello there, world", "1\t2\t3\t4\n5\t6\t7 and 8", "a\nb\nc\nd\ne\nf\ng\nh i"]
)
def test_utf8_does_not_pass_for_a_wide_encoding(tmp_path, read, text):
    path = write_bytes(tmp_path / "a.txt", text.encode())
    assert read(path) == {0: text}
    with fails(DataError, Code.WRONG_ENCODING, "valid UTF-8"):
        read(path, encoding="utf-16-le")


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
def test_a_misnamed_file_is_called_what_it_is(tmp_path, read, name, data, what):
    (tmp_path / name).write_bytes(data)
    with fails(DataError, Code.UNREADABLE_INPUT, name, what):
        read(tmp_path / name)


def test_web_pages_can_be_documents(tmp_path, read):
    assert read(write_bytes(tmp_path / "a.html", b"<html>"), format="text") == {0: "<html>"}
