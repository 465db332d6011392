"""The kernel splits text where the reference does.

A real vocabulary hides most wrong splits, as it has no merge across them. These vocabularies have one.
"""

import itertools
import random
import sys

import pytest
from tokenizers.pre_tokenizers import ByteLevel

ATOMS = [
    *"abzAZ09/:@[`{.'\0\x08\x0e\x1c\x7f",
    *" \t\n\v\f\r\x85\xa0\u2028\u3000",
    *"é\u0301ж中\U00020000²٣Ⅳ\U0001d7d8€😀\U0010ffff",
    *["'s", "'t", "'re", "'ve", "'m", "'ll", "'d", "'S", "'r", "'l", "e", "l", "  ", " ", " "],
]


def spelled(text):
    return ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str(text)[0][0]


@pytest.fixture(scope="module")
def any_pair_merges(pair_of, spec_with):
    merges = list(itertools.product(sorted(set(spelled("".join(ATOMS)))), repeat=2))
    random.Random(1).shuffle(merges)
    return pair_of(spec_with(merges))


def test_every_code_point_is_in_the_class_that_the_reference_gives_it(pair_of, spec_with):
    # Each probe merges with any byte after it, so the ids tell whether the character joined its piece.
    probes = "a1!\t"
    pair = pair_of(spec_with(list(itertools.product(spelled(probes), sorted(ByteLevel.alphabet())))))
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    # Beyond plane 3 there is nothing but "other", which one probe shows.
    assigned, beyond = characters[:0x40000], characters[0x40000:]
    texts = ["".join(f"a{c}1{c}!{c}\t{c}{c}" for c in assigned[at : at + 64]) for at in range(0, 0x40000, 64)]
    texts += ["!" + "!".join(beyond[at : at + 64]) for at in range(0, len(beyond), 64)]
    pair.check(texts)


def test_every_three_atoms(any_pair_merges):
    any_pair_merges.check(["".join(atoms) for atoms in itertools.product(sorted(set(ATOMS)), repeat=3)])


def test_every_two_atoms_at_every_place_around_a_block_boundary(any_pair_merges):
    any_pair_merges.check(
        [
            ("x." * 32)[-lead_in:] + first + second + ending
            for first, second in itertools.product(sorted(set(ATOMS)), repeat=2)
            for lead_in in range(58, 65)
            for ending in ("", "s")
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_documents(any_pair_merges, gpt2_pair, seed):
    rng = random.Random(seed)
    texts = []
    for _ in range(1500):
        atoms = rng.sample(ATOMS, rng.randint(1, 12))  # few kinds, so that runs are long
        texts.append("".join(rng.choices(atoms, k=rng.choice([0, 1, 2, 5, 30, 64, 128, 300]))))
    any_pair_merges.check(texts)
    gpt2_pair.check(texts)


def test_a_piece_never_reaches_into_the_next_document(any_pair_merges):
    text = "we'll  go\u3000\u3000 it's 12"
    any_pair_merges.check([part for cut in range(len(text) + 1) for part in (text[:cut], text[cut:])])
