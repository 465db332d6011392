"""Each kind of decoder beside tokenizers 0.23, on random ids from a vocabulary of awkward tokens."""

import random
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
from support import fails

from tests.native.pipelines import BYTE_LEVEL, FLAGS
from tests.tokenizer.cases import as_files, needs_0x
from tokbin import ConfigError, OutOfRangeError, Tokenizer, native
from tokbin.errors import Code
from tokbin.tokenizer.recognition.pipeline import byte_alphabet
from tokbin.tokenizer.reference import Reference

pytestmark = needs_0x

BYTES = b" a\0\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xe1\xed\xf0\xf1\xf4\xf5"
TOKENS = [*(f"<0x{byte:02X}>" for byte in BYTES), *(byte_alphabet()[byte] for byte in BYTES)]
TOKENS += [
    "<0xc3>",
    "<0x+A>",
    "<0xZZ>",
    "▁",
    "▁▁b▁",
    "##",
    "##.",
    "####c",
    "雨",
    "Ġ雨",
    "Ã©",
    "x" * 15,
    "y" * 16,
]
TOKENS += [".", "?", "!", ",", "' ", "n't", "'m", "do not", "'s", "'ve", "'re", "b . ' c", "<s>", "[UNK]"]

REPLACE = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
FALLBACK, FUSE = {"type": "ByteFallback"}, {"type": "Fuse"}
STRIP = {"type": "Strip", "content": " ", "start": 2, "stop": 0}
METASPACE = {"type": "Metaspace", "replacement": "▁"}


def steps(*decoders):
    return {"type": "Sequence", "decoders": list(decoders)}


IN_KERNEL = [
    BYTE_LEVEL,
    None,
    *({"type": "WordPiece", "prefix": "##", "cleanup": cleans} for cleans in (True, False)),
    *(METASPACE | {"prepend_scheme": scheme} for scheme in ("always", "first", "never")),
    METASPACE | {"add_prefix_space": True},
    FALLBACK,
    steps(REPLACE, FALLBACK, FUSE),
    steps(REPLACE, FALLBACK, FUSE, STRIP),
]
NEAR_MISSES = [
    steps(REPLACE, FALLBACK, STRIP),
    steps(FUSE, FALLBACK),
    steps(FALLBACK, REPLACE),
    steps(REPLACE | {"pattern": {"Regex": "▁+"}}),
    {"type": "BPEDecoder", "suffix": "c"},
]


def both(decoder, **parts):
    vocab = {token: id for id, token in enumerate(TOKENS)}
    added = [
        {"id": vocab["<s>"], "content": "<s>", **FLAGS, "special": True},
        {"id": len(vocab), "content": "New", **FLAGS, "special": False, "normalized": True},
    ]
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "[UNK]"}
    files = as_files({"model": model, "added_tokens": added, "decoder": decoder, **parts})
    return Tokenizer.load(files), tokenizers.Tokenizer.from_str(files.data.decode())


def compare(ours, theirs):
    rng, everything = random.Random(0), range(ours.vocab_size)
    rows = [rng.choices(rng.sample(everything, 6), k=rng.randint(0, 8)) for _ in range(600)]
    rows += [rng.choices(range(first, first + len(BYTES)), k=5) for first in (0, len(BYTES)) * 300]
    rows += [rng.choices(everything, k=2000), [TOKENS.index("x" * 15)] * 2000]
    ids, offsets = [id for row in rows for id in row], np.cumsum([0, *map(len, rows)])
    for skip, dtype in [(False, "uint16"), (True, "uint32"), (False, "int32")]:
        expected = [theirs.decode(row, skip_special_tokens=skip) for row in rows]
        assert [ours.decode(row, skip_special_tokens=skip) for row in rows] == expected
        data, bounds = ours.decode_flat(np.array(ids, dtype), offsets, skip_special_tokens=skip)
        assert [data[start:stop].tobytes().decode() for start, stop in pairwise(bounds)] == expected


@pytest.mark.parametrize("decoder", IN_KERNEL)
def test_the_kernel_gives_the_text_of_tokenizers(decoder, monkeypatch):
    ours, theirs = both(decoder)
    monkeypatch.delattr(Reference, "decode")
    compare(ours, theirs)


@pytest.mark.parametrize("decoder", NEAR_MISSES)
def test_other_decoders_give_it_too(decoder):
    compare(*both(decoder))


@pytest.mark.parametrize("decoder", [BYTE_LEVEL, None])
def test_an_added_token_that_the_normalizer_changes(decoder):
    compare(*both(decoder, normalizer={"type": "Lowercase"}))


@pytest.mark.parametrize("decoder", [BYTE_LEVEL, FALLBACK])
def test_without_the_kernel(decoder, monkeypatch):
    monkeypatch.setattr(native, "AVAILABLE", False)
    compare(*both(decoder))


def test_a_part_of_the_ids_and_none(tokenizer):
    ids, offsets = tokenizer.encode_flat(["one", "two", "three"])
    data, bounds = tokenizer.decode_flat(np.repeat(ids, 2)[::2], offsets[1:3])
    assert (data.tobytes(), bounds.tolist()) == (b"two", [0, 3])
    assert [each.tolist() for each in tokenizer.decode_flat([], [0])] == [[], [0]]


@pytest.mark.parametrize("wrong", [-1, 400, 1 << 32])
def test_an_unknown_id_in_a_batch(tokenizer, wrong):
    with fails(OutOfRangeError, Code.UNKNOWN_ID, f"{wrong}, at position 3"):
        tokenizer.decode_flat([5, 5, 5, wrong], [0, 2, 4])


@pytest.mark.parametrize(
    ("ids", "offsets"),
    [([5], []), ([5], [0, 2]), ([5], [-1, 1]), ([5], [1, 0]), ([5.0], [0, 1]), ([[5], []], [0]), (5, [0])],
)
def test_arrays_that_are_no_batch(tokenizer, ids, offsets):
    with fails(ConfigError, Code.BAD_ARGUMENT):
        tokenizer.decode_flat(ids, offsets)
