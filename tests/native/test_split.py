"""The kernel splits text where the reference does.

A real vocabulary hides most wrong splits, as it has no merge across them. These vocabularies have one.
"""

import itertools
import random
import sys
from functools import cache

import numpy as np
import pytest
from tokenizers.pre_tokenizers import ByteLevel

from tests.native.pipelines import (
    IS_LONG,
    OTHER_SPELLINGS,
    SPLITS,
    byte_spec,
    character_spec,
    seeds,
    spelled,
)

# One of each class that some family tells apart, in each size.
KINDS = [*"aZ7/.'\0 \t\n", *"\xa0жЖ\u0301²", *"中ก・\u3099\u3040\u3000\u200b", *"\U00020000😀", "'s", "'LL"]
# A letter, a modifier, a numeral, a radical and a mark of the Han script.
HAN = "中\u3005\u3007\u2e80\U00016ff0"
ATOMS = [
    *KINDS,
    *HAN[1:],
    *"bzA09:@[`{~\x08\x0e\x1c\x7f\v\f\r\x85\u2028éǅʰ٣Ⅳあ€\U0001d400\U0001d7d8\U00011de0\U000e0100\U0010ffff",
    *[
        "'t",
        "'re",
        "'ve",
        "'m",
        "'ll",
        "'d",
        "'S",
        "'\u017f",
        "'rE",
        "'r",
        "'l",
        "e",
        "l",
        "  ",
        "\r\n",
        "123",
    ],
]
ONE_WIDTH = [np.uint16]


@pytest.fixture(scope="module")
def any_pair_merges(pair_of):
    @cache
    def make(family, seed=0):
        merges = list(itertools.product(sorted(set(spelled("".join(ATOMS)))), repeat=2))
        random.Random(seed).shuffle(merges)
        return pair_of(byte_spec(merges, pre_tokenizer=(SPLITS | OTHER_SPELLINGS)[family]))

    return make


def share_of_code_points(turn, turns):
    """All, or in a quick run a share, such that the families together cover the planes that are in use."""
    codes = [code for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    if not IS_LONG:
        codes = [code for code in codes if code < 0x20000 or 0xE0000 <= code < 0xE0200 or code % 61 == 0]
        codes = codes[:0x200] + codes[0x200 + turn :: turns]
    return ["".join(map(chr, codes[at : at + 16])) for at in range(0, len(codes), 16)]


@pytest.mark.parametrize("family", SPLITS)
def test_every_code_point_is_in_the_class_that_the_reference_gives_it(pair_of, family):
    # Each probe merges with any byte after it, so the ids tell whether the character joined its piece.
    merges = list(itertools.product(spelled("aA1!\t"), sorted(ByteLevel.alphabet())))
    merges += [(byte, "A") for byte in sorted(set(ByteLevel.alphabet()) - set(spelled("aA1!\t")))]
    groups = share_of_code_points([*SPLITS].index(family), len(SPLITS))
    texts = ["".join(f"a{c}A1{c}!!{c}\t\t{c} a'{c}A.A{c}Aa" for c in group) for group in groups]
    pair_of(byte_spec(merges, pre_tokenizer=SPLITS[family])).check(texts, dtypes=ONE_WIDTH)


@pytest.mark.parametrize("style", ["llama2", "mistral", "gemma"])
def test_every_code_point_is_a_token_or_its_bytes(pair_of, style):
    groups = share_of_code_points(len(style), 16)
    known = sorted({c for group in groups for c in group[::5]} - {" "})
    spec = character_spec(
        ["a", *known], [("a", c) for c in known[::2]] + [("▁", c) for c in known[1::2]], style
    )
    texts = ["".join(f"{c}a{c} {c}" for c in group) for group in groups]
    pair_of(spec).check(texts, dtypes=[np.uint32])


@pytest.mark.parametrize("family", SPLITS)
def test_every_short_sequence(any_pair_merges, family):
    sequences = itertools.product(KINDS, repeat=4 if IS_LONG else 3)
    any_pair_merges(family).check(["".join(atoms) for atoms in sequences], dtypes=ONE_WIDTH)


@pytest.mark.parametrize("family", SPLITS)
def test_every_two_atoms_at_every_place_where_blocks_meet(any_pair_merges, family):
    texts = [
        ("x" * 64)[:lead_in] + first + second + ending
        for first, second in itertools.product(ATOMS if IS_LONG else KINDS, repeat=2)
        for lead_in in range(55, 65)
        for ending in (("", "s", "saaaaaaaaa") if IS_LONG else ("saaaaaaaaa",))
    ]
    any_pair_merges(family).check(texts, dtypes=ONE_WIDTH)


@pytest.mark.parametrize("family", SPLITS | OTHER_SPELLINGS)
@pytest.mark.parametrize("seed", seeds(1))
def test_random_documents(any_pair_merges, family, seed):
    rng = random.Random(f"{family} {seed}")
    texts = []
    for _ in range(1200):
        atoms = rng.sample(
            rng.choice([KINDS, ATOMS]), rng.randint(1, 9)
        )  # few kinds, so that they meet often
        longest_run = rng.choice([1, 1, 1, 4, 70])
        count = rng.choice([0, 1, 2, 5, 30, 64, 128, 300]) // longest_run + (longest_run > 1) * 3
        texts.append("".join(rng.choice(atoms) * rng.randint(1, longest_run) for _ in range(count)))
    any_pair_merges(family, seed % 4).check(texts, dtypes=ONE_WIDTH)


@pytest.mark.parametrize("family", ["o200k", "tekken"])
def test_slashes_and_marks_after_punctuation(any_pair_merges, family):
    rng = random.Random(0)
    texts = ["".join(rng.choices("!\n//\u0301aA", k=rng.randint(1, 150))) for _ in range(1000)]
    any_pair_merges(family).check([*texts, "!" + "\n//\u0301!" * 100], dtypes=ONE_WIDTH)


def test_han_characters_that_continue_numbers_and_punctuation(any_pair_merges):
    rng, atoms = random.Random(0), [*HAN, *"1٣ !\n\u0301aAก", "'s"]
    texts = ["".join(each) for each in itertools.product(atoms, repeat=3)]
    texts += ["".join(rng.choices(rng.sample(atoms, 4), k=rng.randint(1, 150))) for _ in range(1500)]
    texts += ["".join(rng.choices("1\u3007", k=100)) for _ in range(100)]
    texts += ["ก" + "A" * count + last for count in range(50, 130) for last in HAN]
    any_pair_merges("kimi").check(texts, dtypes=ONE_WIDTH)


@pytest.mark.parametrize("family", SPLITS)
def test_a_piece_never_reaches_into_the_next_document(any_pair_merges, family):
    text = "we'll  go\u3000\u3000 it's 12345 中AB.\n \n/"
    any_pair_merges(family).check([part for cut in range(len(text) + 1) for part in (text[:cut], text[cut:])])
