"""TinyBPE's models, written out by hand here."""

import pytest
from support import write_bytes

from tests.tokenizer.formats.vocabularies import (
    assert_damaged,
    ids_of,
)
from tokbin.tokenizer.loading import fetch

TBM = "TinyBPE Model v1\n0\n97 98\n256 99\n"


@pytest.fixture
def path(tmp_path):
    return write_bytes(tmp_path / "a.tbm", TBM.encode())


def test_a_tbm_file_numbers_its_merges(path):
    files = fetch(path, pattern="none", special_tokens={"<a>": None, "<b>": 300, "<c>": None})
    assert ids_of(files, ["abc ab<a><b><c>"], parse_special=True) == [[257, 32, 256, 258, 300, 301]]


def test_a_tbm_file_may_renumber_the_bytes(tmp_path):
    ids = "".join(f"{(byte + 1) % 256}\r\n" for byte in range(256))
    (tmp_path / "model").write_bytes(f"TinyBPE Model v1\r\n256\r\n{ids}98 99\r\n".encode())
    assert ids_of(fetch(tmp_path / "model", pattern="gpt2"), ["abc"]) == [[256, 100]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("v1", "v2", "line 1.*does not begin"),
        ("\n0\n", "\n7\n", "line 2.*0 or 256"),
        ("\n0\n97 98\n256 99", "\n256\n1\n1", "line 4.*two bytes"),
        ("\n0\n97 98\n256 99", "\n256\n1", "ends before"),
        ("256 99", "257 99", "line 4.*below 257"),
        ("256 99", "97 98", "line 4.*again"),
    ],
)
def test_damage_is_named_with_its_line(path, old, new, message):
    assert_damaged(path, old, new, message)
