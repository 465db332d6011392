"""NFC, through a vocabulary without merges, whose ids spell the bytes of the normal form."""

import random
import unicodedata

import numpy as np
import pytest
from tokenizers import normalizers

from tests.native.pipelines import BYTE_LEVEL, IS_LONG, NFC, byte_spec, seeds, spelled

pytestmark = pytest.mark.usefixtures("each_instruction_set")

# Python's tables are newer than the reference's, so these hold characters that must be left alone too.
CHARACTERS = [chr(code) for code in range(0x110000 if IS_LONG else 0x30000) if not 0xD800 <= code < 0xE000]
MARKS = [one for one in CHARACTERS if unicodedata.combining(one)]
DIVISIBLE = [one for one in CHARACTERS if unicodedata.decomposition(one)[:1] not in ("", "<")]
PARTS = [unicodedata.normalize("NFD", one) for one in DIVISIBLE]
FIRSTS = sorted({parts[0] for parts in PARTS if parts[1:]})
JOINERS = sorted({one for parts in PARTS for one in parts[1:]})
JAMO = list(map(chr, range(0x10FF, 0x1200)))


@pytest.fixture(scope="module")
def engine(pair_of):
    spec = byte_spec([], pre_tokenizer=BYTE_LEVEL, normalizer=NFC)
    vocab = spec["model"]["vocab"]
    byte_of = np.zeros(len(vocab), np.uint8)
    for text in map(chr, [*range(0x800), *range(0x800, 0xD800, 0x800), *range(0xE000, 0x110000, 0x1000)]):
        byte_of[[vocab[symbol] for symbol in spelled(text)]] = list(text.encode())
    return pair_of(spec).engine, byte_of


@pytest.fixture
def normalize(engine, buffers):
    def run(texts):
        ids, ends = engine[0].encoder(np.uint16, None, None).encode(*buffers(texts))
        return [part.tobytes().decode() for part in np.split(engine[1][ids], ends[:-1])]

    return run


@pytest.fixture
def check(normalize):
    def run(cases, each_document=1):
        texts = [" ".join(cases[at : at + each_document]) for at in range(0, len(cases), each_document)]
        for text, normal in zip(texts, normalize(texts), strict=True):
            assert normal == normalizers.NFC().normalize_str(text), ascii(text[:200])

    return run


@pytest.mark.parametrize("context", ["{}", "ê{}\u0323", "\u0345{}\u0334"])
def test_every_character(check, context):
    check(list(map(context.format, CHARACTERS)), 500)


def test_every_character_that_has_parts_alone_and_from_them(check):
    check(DIVISIBLE + PARTS)


def test_every_pair_that_might_join(check):
    check([first + joiner for first in FIRSTS for joiner in JOINERS], 50)


def test_hangul(check):
    syllables = list(map(chr, range(0xABFF, 0xD7A5)))
    check([unicodedata.normalize("NFD", one) for one in syllables], 50)
    check([first + second for first in JAMO[:24] + syllables[:31] + syllables[-31:] for second in JAMO], 50)


@pytest.mark.parametrize("seed", seeds(2))
def test_random_sequences_at_any_place_in_a_block(check, seed):
    rng = random.Random(seed)
    pools = [
        FIRSTS,
        JOINERS,
        JOINERS,
        MARKS,
        DIVISIBLE,
        PARTS,
        JAMO,
        "aeoA 中я가",
        "\u0f73\u0344\u0dd9\u0dcf\u0dca",
    ]

    def sequence():
        return "".join(rng.choice(pool) for pool in rng.choices(pools, k=rng.randrange(9)))

    check([sequence() + "x" * rng.choice([0, rng.randrange(130)]) + sequence() for _ in range(3000)])


def test_nothing_joins_across_documents(normalize):
    texts = ["e", "\u0301", "\u0323", "", "\u1100", "\u1161"]
    assert normalize(texts) == texts


def test_text_may_grow_threefold(normalize):
    assert normalize(["\U0001d160" * 50_000]) == ["\U0001d158\U0001d165\U0001d16e" * 50_000]


def test_a_million_marks_out_of_order(normalize):
    """An insertion sort would not get to the end of this."""
    count = 500_000
    [normal] = normalize(["x" + "\u0301\u0316" * count])
    assert normal == "x" + "\u0316" * count + "\u0301" * count
