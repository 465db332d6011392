"""vocab.txt and inter_vocab.txt, written out by hand here."""

import pytest

from tests.tokenizer.formats.vocabularies import (
    assert_damaged,
    ids_of,
)
from tokbin.tokenizer.formats import pruned_files
from tokbin.tokenizer.formats.byte_level import parts_of
from tokbin.tokenizer.loading import fetch

BYTE_LINES = "".join(f"{n}\t(-1, -1)\t{chr(n) if 32 <= n < 128 else bytes([n])!r}\t-1\n" for n in range(256))
# The internal "ab" merges before the visible "bc", though its id is higher.
VISIBLE = BYTE_LINES + "256\t(98, 99)\t'bc'\t257\n257\t(259, 100)\t'abd'\t258\n258\t(-1, -1)\t'<_EOS_>'\t-1\n"
INTERNAL = "259\t(97, 98)\t'ab'\t256\n"


@pytest.fixture
def folder(tmp_path):
    for name, text in {"vocab.txt": VISIBLE, "inter_vocab.txt": INTERNAL}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("name", ["", "vocab.txt", "inter_vocab.txt"])
def test_pruned_files_merge_by_rank_and_hide_internal_tokens(folder, name):
    files = fetch(folder / name, pattern="gpt2")
    assert ids_of(files, ["abc", "bc abd<_EOS_>"], parse_special=True) == [[97, 98, 99], [256, 32, 257, 258]]
    written = pruned_files.write(parts_of(files.spec, pruned_files.FORM))
    assert written == {"vocab.txt": VISIBLE.encode(), "inter_vocab.txt": INTERNAL.encode()}


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("vocab.txt", "'bc'", "'bc", "line 257.*is not an id"),
        ("vocab.txt", "'bc'", "'b' + c", "line 257.*is not an id"),
        ("vocab.txt", "'bc'", r"'b\c'", "line 257.*is not an id"),
        ("vocab.txt", "'bc'", r"b'b\u0063'", "line 257.*is not an id"),
        ("vocab.txt", "'bc'", "'bx'", "line 257.*halves spell"),
        ("vocab.txt", "'bc'\t257", "'bc'\t258", "line 258.*used twice"),
        ("vocab.txt", "256\t(98", "255\t(98", "line 257.*id 255"),
        ("vocab.txt", "'bc'", "'a'", "line 257.*listed twice"),
        ("inter_vocab.txt", INTERNAL, "", r"/vocab.txt, line 258.*half 259"),
        ("inter_vocab.txt", "(97, 98)", "(259, 98)", "inter_vocab.txt, line 1.*halves spell"),
    ],
)
def test_damage_is_named_with_its_line(folder, name, old, new, message):
    assert_damaged(folder / name, old, new, message)
