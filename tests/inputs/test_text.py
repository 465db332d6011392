import random

import pytest
from support import fails, write_bytes

from tokbin import DataError
from tokbin.errors import Code
from tokbin.inputs import reader, text


def test_a_file_is_a_document(tmp_path, read):
    path = write_bytes(tmp_path / "a.txt", b"\xef\xbb\xbf\na\r\nb\r\r\nc\r")
    assert read(path) == {0: "\na\nb\r\nc\r"}
    assert read(path, keep_crlf=True) == {0: "\na\r\nb\r\r\nc\r"}
    assert read(write_bytes(path, b"")) == {0: ("empty",)}


def test_line_breaks_around_a_separator_are_dropped(tmp_path, read):
    path = write_bytes(
        tmp_path / "a.txt", b"one\r\n<|end|>\r\n\xef\xbb\xbf two\r\n2 <|end|> \n<|end|>\xff<|end|>\n"
    )
    assert read(path, separator="<|end|>") == {0: "one", 1: " two\n2 ", 2: ("empty",), 3: ("invalid-utf8",)}


@pytest.mark.parametrize("seed", range(60))
def test_cuts_and_batch_sizes_change_nothing(tmp_path, read, monkeypatch, seed):
    rng = random.Random(seed)
    separator, keep_crlf = rng.choice(["\n", "\n\n", "aa", "aba", "\n-\n", "é", "a\n"]), seed % 3 == 0
    content = "".join(rng.choices(["a", "b", "-", "é", "\n", "\r\n", "\r", separator], k=rng.randint(1, 200)))
    path = write_bytes(tmp_path / "a.txt", content.encode(rng.choice(["utf-8", "utf-8-sig"])))
    pieces = (content if keep_crlf else content.replace("\r\n", "\n")).split(separator)
    expected = [piece.strip("\r\n") or ("empty",) for piece in pieces]
    expected = expected[:-1] if expected[-1] == ("empty",) else expected

    monkeypatch.setattr(reader, "BATCH_BYTES", rng.choice([1, 7, 5000]))
    monkeypatch.setattr(text, "_SEARCH_BYTES", rng.choice([1, 7, 5000]))
    for count in (0, 3, 500):
        cuts = rng.choices(range(path.stat().st_size), k=count)
        assert read(path, cuts, separator=separator, keep_crlf=keep_crlf) == dict(enumerate(expected))


@pytest.mark.parametrize(
    ("name", "data", "settings", "place"),
    [
        ("a.txt", b"x" * 101, {}, "document 1"),
        ("a.txt", b"a|" + b"x" * 101 + b"|b", {"separator": "|"}, "document 2"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "' + b"x" * 89 + b'"}\n', {}, "byte 14"),
    ],
)
def test_the_limit_on_a_record(tmp_path, read, name, data, settings, place):
    path = write_bytes(tmp_path / name, data)
    assert any(len(text) > 80 for text in read(path, max_record=101, **settings).values())
    with fails(DataError, Code.RECORD_TOO_LONG, place, "--max-record"):
        read(path, max_record=100, **settings)
