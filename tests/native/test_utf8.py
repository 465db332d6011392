"""The kernel accepts the same bytes as Python's UTF-8 decoder."""

import itertools
import pickle

import numpy as np
import pytest

from tokbin import native

pytestmark = pytest.mark.usefixtures("each_instruction_set")

INVALID = {
    "lone tail": b"\x80",
    "extra tail": b"\xc3\xa9\xa9",
    "two bytes cut short": b"\xc3",
    "three bytes cut short": b"\xe4\xb8",
    "four bytes cut short": b"\xf0\x9f\x98",
    "overlong two": b"\xc1\xbf",
    "overlong three": b"\xe0\x9f\xbf",
    "overlong four": b"\xf0\x8f\xbf\xbf",
    "surrogate": b"\xed\xa0\x80",
    "beyond Unicode": b"\xf4\x90\x80\x80",
    "unused lead": b"\xf5\x80\x80\x80",
    "unused byte": b"\xff",
}


@pytest.mark.parametrize("bad", INVALID.values(), ids=INVALID)
def test_each_kind_is_found_at_every_place(buffers, bad):
    for before, after in itertools.product(range(132), (0, 70)):
        assert native.first_invalid_utf8(*buffers([b"", b"a" * before + bad + b"a" * after])) == 1


def test_the_edges_of_every_range(buffers):
    leads = b"\x7f\x80\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xec\xed\xee\xef\xf0\xf1\xf3\xf4\xf5\xff"
    for sequence in itertools.product(leads, b"\x7f\x80\x8f\x90\x9f\xa0\xbf\xc2", *[b"\x7f\x80\xbf\xc2"] * 2):
        text = b"a" * 62 + bytes(sequence)
        valid = text.decode(errors="ignore").encode() == text
        assert native.first_invalid_utf8(*buffers([text])) == (-1 if valid else 0), text


@pytest.mark.parametrize("with_kernel", [native.AVAILABLE, False])
def test_a_character_may_not_straddle_documents(buffers, monkeypatch, with_kernel):
    monkeypatch.setattr(native, "AVAILABLE", with_kernel)
    assert native.first_invalid_utf8(*buffers(["é", b"\xc3", b"", b"\xa9", b"\xff"])) == 1
    assert native.first_invalid_utf8(*buffers(["é", b"\xc3", b"\xa9"])) == 1
    assert native.first_invalid_utf8(*buffers(["é", "", "😀", ""])) == -1


def test_the_encoder_names_the_document_and_goes_on(gpt2_pair, buffers):
    encoder = gpt2_pair.engine.encoder(np.uint16, None, None)
    with pytest.raises(native.InvalidText, match="document 2 ") as raised:
        encoder.encode(*buffers(["a", "b", b"c\xff", b"\xff"]))
    assert pickle.loads(pickle.dumps(raised.value)).index == 2
    assert [encoder.encode(*buffers(["Hello"]))[0].tolist()] == gpt2_pair.expected(["Hello"])
