"""WordPiece and Unigram against the reference. `make test-long` adds published ones, on all code points."""

import base64
import json
import pickle
import random
import sys
from functools import cache

import pytest
import tokenizers
from support import WORDS

import tokbin
from tests.native.character_maps import character_map
from tests.native.pipelines import FLAGS, IS_LONG
from tokbin.tokenizer.recognition.pipeline import Declined, recognise

PUBLISHED = [
    *(f"google-bert/bert-base-{name}" for name in ("uncased", "cased", "multilingual-cased")),
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]
# Of each class that a step tells apart. The marks that are no accents have several combining classes.
PARTS = [
    *"abeAZ09.,#=- \t\n\r\v\f\0\x1c\x7f\x85\xa0\xa9\xad\xb4\u2003\u200b\u200c\u200d\u2028\u3000\ufeff\ufffd▁",
    *"éÅİΣßǅﬁ™½，。雨一丂豈㐀\U00020000\U0002f800\ufdfa\u0600\u0d4e\u0903\u0915\u0958\u094d\u093c\u0e33ｶﾞ",
    *"\u0300\u0301\u0302\u0323\u0340\u0344\u034f\u07fd\u1b44\u302e\U0001d165\U0001d16d\U0001d15e",
    *"\u1100\u1161\u11a8가각ㄱ🙂🇫\U0001f3fd\ufe0f",
    *[
        "\r\n",
        "  ",
        " ",
        "##",
        "<unk>",
        "<s>",
        "</s>",
        "[UNK]",
        "[SEP]",
        "<0x41>",
        "=" * 9,
        "x" * 49,
        "ab" * 140,
    ],
]
MAP = {
    **dict.fromkeys("\t\n\r\u200b\u3000", " "),
    "\x1c": "",
    "ﬁ": "fi",
    "™": "TM",
    "\xa9": "(c)",
    "\xb4": " \u0301",
    "\u0340": "\u0300",
    "Z": "z",
    "e\u0301": "é",
    "e\u0302\u0323": "ệ",
    "\u0958": "\u0915\u093c",
    "\u1161": "v",
    "가": "ga",
    "\u11a8": "t",
    "\ufdfa": "雨 " * 9,
}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


def random_texts(seed, count):
    rng = random.Random(seed)
    texts = []
    for _ in range(count):
        some = rng.sample(PARTS, rng.choice([3, 6, 30])) + rng.sample(WORDS, rng.choice([0, 3]))
        texts.append("".join(rng.choices(some, k=rng.choice([0, 2, 5, 20, 60]))))
    return [*texts, " ".join(texts[:300])]


def added(content, **flags):
    return {"id": 0, "content": content, **FLAGS, **flags}


def precompiled(replacements):
    return {
        "type": "Precompiled",
        "precompiled_charsmap": base64.b64encode(character_map(replacements)).decode(),
    }


@cache
def trained_word_piece():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    special = ["[UNK]", "[SEP]"]
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=900, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator([text.replace("ß", "") for text in random_texts(0, 300)], trainer)
    return tokenizer.to_str()


def word_piece(switches=15):
    names = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
    normalizer = {name: bool(switches >> bit & 1) for bit, name in enumerate(names)}
    return json.loads(trained_word_piece()) | {"normalizer": {"type": "BertNormalizer", **normalizer}}


def unigram(seed=0, n_bytes=0):
    """Its few scores make many paths tie, or nearly, and a parser that rounds once reads some otherwise."""
    rng = random.Random(seed)
    text = "▁".join(random_texts(seed, 100))
    starts = rng.choices(range(len(text)), k=1500)
    tokens = {text[start : start + rng.randint(1, 4)] for start in starts} | set(rng.sample(PARTS, 70))
    tokens |= {f"<0x{byte:02X}>" for byte in range(n_bytes)} | {"=", "==", "===", "<unk>", "</s>"}
    scores = [-1.0, -2.0, -3.0, *(rng.uniform(-14, -9) for _ in range(5))]
    vocab = [[token, rng.choice(scores)] for token in sorted(tokens)]
    model = {"type": "Unigram", "vocab": vocab, "unk_id": sorted(tokens).index("<unk>")}
    return {
        "model": model | {"byte_fallback": n_bytes > 0},
        "normalizer": precompiled(MAP),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, METASPACE]},
        "added_tokens": [added("</s>", special=True)],
    }


@pytest.mark.parametrize("switches", range(16))
def test_word_piece_under_each_normalizer(pair_of, switches):
    pair_of(word_piece(switches)).check(random_texts(switches, 3000 if IS_LONG else 150))


@pytest.mark.parametrize("n_bytes", [0, 0xE9, 256])
@pytest.mark.parametrize("seed", range(30 if IS_LONG else 1))
def test_unigram(pair_of, seed, n_bytes):
    pair_of(unigram(seed, n_bytes)).check(random_texts(seed, 2500))


@pytest.mark.parametrize("make", [word_piece, unigram])
@pytest.mark.parametrize("parse_special", [False, True])
def test_added_tokens(pair_of, make, parse_special):
    spec = make()
    spec["added_tokens"] += [added("<s>", special=True, lstrip=True), added("b#", rstrip=True), added("s>a")]
    pair_of(spec, parse_special).check(random_texts(1, 500))


@pytest.mark.parametrize("make", [word_piece, unigram])
def test_saved_and_pickled_tokenizers_stay_on_the_kernel(pair_of, make, tmp_path):
    (tmp_path / "given.json").write_text(json.dumps(make()))
    tokbin.Tokenizer.load(tmp_path / "given.json").save(tmp_path / "saved")
    compiled = tokbin.Tokenizer.load(tmp_path / "saved" / "tokenizer.tokbin")
    texts = random_texts(2, 100)
    expected = pair_of(make()).expected(texts)
    for tokenizer in (compiled, pickle.loads(pickle.dumps(compiled))):
        assert tokenizer.engine == "native"
        assert [each.ids for each in tokenizer.encode_batch(texts, add_special_tokens=False)] == expected


@pytest.mark.parametrize(
    ("make", "change", "reason"),
    [
        (word_piece, {"normalizer": {"type": "NFKC"}}, "NFKC"),
        (word_piece, {"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        (word_piece, {"added_tokens": [added("ab", normalized=True)]}, "after the normalizer"),
        (unigram, {"pre_tokenizer": METASPACE}, "Metaspace"),
        (unigram, {"normalizer": precompiled({"\n": ""})}, "may join words"),
        (unigram, {"normalizer": precompiled({"\u0600": "a"})}, "may join words"),
        (unigram, {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAEAAA=="}}, "malformed"),
        (unigram, {"model": {"vocab": [["a", 0], ["a", 1]], "unk_id": 0}}, "twice"),
        (unigram, {"model": {"vocab": [["a", 0]], "unk_id": None}}, "unk_id"),
    ],
)
def test_near_misses_are_declined(pair_of, make, change, reason):
    with pytest.raises(Declined, match=reason):
        recognise(make() | change, parse_special=False)


@pytest.mark.skipif(not IS_LONG, reason="takes minutes")
@pytest.mark.parametrize("name", PUBLISHED)
class TestPublished:
    def test_random_texts(self, hub_pair, name):
        hub_pair(name).check(random_texts(0, 20_000), dtypes=["uint32"])

    def test_every_code_point(self, hub_pair, name):
        characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
        for start in range(0, len(characters), 1 << 16):
            texts = [f"{one} a{one}\u0301b" for one in characters[start : start + (1 << 16)]]
            hub_pair(name).check(
                ["\n".join(texts[at : at + 64]) for at in range(0, len(texts), 64)], dtypes=["uint32"]
            )
