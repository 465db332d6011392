"""Merging and the pruning rule, beside a trainer that counts everything anew at each step."""

import math
import random
from collections import Counter
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from support import fails

from tokbin import ConfigError, DataError
from tokbin.errors import Code
from tokbin.native.strings import Strings
from tokbin.native.training import Merger
from tokbin.progress import Reporter
from tokbin.vocab.merging import Goal, learn


class SlowTrainer:
    def __init__(self, counts):
        self.words = [(list(piece), count) for piece, count in counts.items()]
        self.pairs, self.last_count = [], None

    def merge(self):
        found = Counter()
        for word, count in self.words:
            for pair in pairwise(word):
                found[pair] += count
        if not found:
            return False
        best = min(found, key=lambda pair: (-found[pair], pair))
        for word, _ in self.words:
            at = 0
            while at < len(word) - 1:
                if (word[at], word[at + 1]) == best:
                    word[at : at + 2] = [256 + len(self.pairs)]
                at += 1
        self.pairs.append(list(best))
        self.last_count = found[best]
        return True

    def reaches(self, threshold):
        exposure = Counter()
        for word, count in self.words:
            for token in word:
                exposure[token] += count
        return [exposure[256 + number] >= threshold for number in range(len(self.pairs))]


def slow_pruned(counts, size, n_special, prune, min_exposure, growth):
    trainer, fixed = SlowTrainer(counts), 256 + n_special
    while fixed + len(trainer.pairs) < size:
        if not trainer.merge():
            return Code.TOO_LITTLE_TEXT
    threshold = min_exposure or Fraction(str(prune)) * trainer.last_count
    while (missing := size - fixed - sum(trainer.reaches(threshold))) > 0:
        added = 0
        while (
            added < max(25, Fraction("1.1") * missing)
            and fixed + len(trainer.pairs) + 1 <= Fraction(str(growth)) * size
            and trainer.merge()
        ):
            added += 1
        if not added:
            return Code.CANNOT_PRUNE
    pairs, is_visible = [], []
    for pair, reaches in zip(trainer.pairs, trainer.reaches(threshold), strict=True):
        if fixed + sum(is_visible) < size:
            pairs.append(pair)
            is_visible.append(reaches)
    return pairs, is_visible, math.ceil(threshold)


def fast(counts, *goal):
    merger = Merger(Strings.of(list(counts)), np.array(list(counts.values()), np.uint64))
    return learn(merger, Goal(*goal), Reporter(None))


def random_case(seed):
    rng = random.Random(seed)
    letters = rng.choice([b"ab", b"abc", b"abcdefgh"])
    counts = {
        bytes(rng.choices(letters, k=rng.randint(1, 12))): int(rng.paretovariate(0.8))
        for _ in range(rng.choice([15, 60, 120]))
    }
    n_special = rng.randrange(3)
    rule = rng.choice([(0.2, None), (0.28, None), (0.4, None), (1, None), (None, 1), (None, 3)])
    return counts, 256 + n_special + rng.randint(1, 70), n_special, *rule, rng.choice([1, 1.05, 1.2, 1.2, 2])


def test_pruning_equals_the_slow_rule():
    seen = Counter()
    for seed in range(150):
        case = random_case(seed)
        try:
            found = fast(*case)
        except DataError as error:
            found = error.code
        assert found == slow_pruned(*case), seed
        seen[found if isinstance(found, Code) else min(found.is_visible.count(False), 26)] += 1
    # The cases reach both failures, and more internal tokens than the least step adds.
    assert seen[Code.TOO_LITTLE_TEXT] and seen[Code.CANNOT_PRUNE] and seen[26] and len(seen) > 15


def test_a_threshold_is_not_rounded_up_by_floating_point():
    assert fast({b"ab": 25}, 257, 0, 0.28).threshold == 7


def test_the_failures_say_what_would_do():
    with fails(DataError, Code.TOO_LITTLE_TEXT, "after 2 merges", "--vocab-size to 259"):
        fast({b"abc": 5}, 300, 1)
    assert fast({b"abc": 5}, 259, 1) == ([[97, 98], [256, 99]], [True, True], None)
    counts = {b"abc": 5, b"de": 4}
    with fails(DataError, Code.CANNOT_PRUNE, "1 of 258", "raise --max-growth"):
        fast(counts, 258, 0, 0.5, None, 1)
    with fails(DataError, Code.CANNOT_PRUNE, "no pair is left", "lower --min-exposure"):
        fast(counts, 258, 0, None, 5)
    assert fast(counts, 258, 0, 0.5).is_visible == [False, True, True]


@pytest.mark.parametrize(
    ("goal", "flag"),
    [
        ((257, 2), "--vocab-size"),
        ((300.0, 1), "--vocab-size"),
        ((1 << 21, 1), "--vocab-size"),
        ((300, 1, 0), "--prune"),
        ((300, 1, 30), "--prune"),
        ((300, 1, True), "--prune"),
        ((300, 1, None, 0), "--min-exposure"),
        ((300, 1, 0.3, 5), "--min-exposure"),
        ((300, 1, 0.3, None, 0.2), "--max-growth"),
        ((300, 1, 0.3, None, math.inf), "--max-growth"),
    ],
)
def test_a_goal_that_cannot_be(goal, flag):
    with fails(ConfigError, Code.BAD_ARGUMENT, f"{flag} cannot be"):
        Goal(*goal)
