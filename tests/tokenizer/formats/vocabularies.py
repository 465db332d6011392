"""Small vocabularies, and the ids that tokbin gives with one."""

import base64
import random

import pytest
import tiktoken

from tokbin import ConfigError, Tokenizer
from tokbin.errors import Code

BYTES = {bytes([byte]): byte for byte in range(256)}


def ranks_of(*tokens):
    return BYTES | {token: number for number, token in enumerate(tokens, 256)}


def random_ranks(rng, alphabet, count=150):
    """Unlike a trained one, it has tokens that outrank their halves, and some that no merging reaches."""
    tokens = dict.fromkeys(BYTES)
    for text in random_texts(rng, alphabet, count, longest=4):
        tokens[text.encode()[: rng.randint(2, 5)]] = None
    order = list(tokens)
    rng.shuffle(order)
    return {token: rank for rank, token in enumerate(order)}


def random_texts(rng: random.Random, alphabet, count, longest=16):
    return ["".join(rng.choices(alphabet, k=rng.randint(1, longest))) for _ in range(count)]


def write_ranks(path, ranks):
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()))
    return path


def ids_of(source, texts, engine="auto", **options):
    return [each.ids for each in Tokenizer.load(source, engine=engine, **options).encode_batch(texts)]


def assert_damaged(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=f"(?s){message}") as caught:
        Tokenizer.load(path, pattern="gpt2")
    assert caught.value.code == Code.DAMAGED_VOCABULARY


def encoding(ranks, pattern, special=None):
    return tiktoken.Encoding("small", pat_str=pattern, mergeable_ranks=ranks, special_tokens=special or {})


def assert_same(files, oracle, texts):
    expected = list(map(oracle.encode_ordinary, texts))
    assert ids_of(files, texts) == expected
    assert ids_of(files, texts, "tokenizers") == expected
