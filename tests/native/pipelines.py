"""The families' pipelines as their tokenizer.json files have them, and small vocabularies under them.

The patterns are written out, so that a slip in the product's copy shows.
"""

import json
import os
import random

import tokenizers

from tokbin.tokenizer.recognition.pipeline import byte_alphabet

# `make test-long` sets this.
IS_LONG = bool(os.environ.get("TOKBIN_LONG_TESTS"))

CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
NANOCHAT = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]"
    r"|\s+(?!\S)|\s+"
)
QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
KIMI = (
    r"[\p{Han}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*"
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
DEEPSEEK = (
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
)

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
NFC = {"type": "NFC"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND_AND_REPLACE = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, REPLACE]}
FLAGS = {"special": False, "normalized": False, "single_word": False, "lstrip": False, "rstrip": False}


def sequence(*steps):
    return {"type": "Sequence", "pretokenizers": list(steps)}


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


def split_by(*patterns, **options):
    return sequence(*(split(each, **options) for each in patterns), BYTE_LEVEL | {"use_regex": False})


def metaspace(scheme, splits):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


# One pre-tokenizer for each pattern of the kernel.
SPLITS = {
    "gpt2": BYTE_LEVEL,
    "smollm": sequence({"type": "Digits", "individual_digits": True}, BYTE_LEVEL),
    "cl100k": split_by(CL100K),
    "qwen2": split_by(CL100K.replace("{1,3}", "")),
    "qwen3.5": split_by(QWEN35),
    "o200k": split_by(O200K),
    "tekken": split_by(TEKKEN),
    "kimi": split_by(KIMI),
    "deepseek": split_by(*DEEPSEEK),
}
OTHER_SPELLINGS = {
    "olmo2": split_by(CL100K, behavior="Removed", invert=True),
    "nanochat": split_by(NANOCHAT),
    "prefixed gpt2": BYTE_LEVEL | {"add_prefix_space": True},
    "gpt2 as a Split": split_by(
        r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
    ),
    "minbpe's gpt2": split_by(r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"),
}

# Normalizer and pre-tokenizer.
SENTENCEPIECE = {
    "llama2": (PREPEND_AND_REPLACE, None),
    "mistral": (None, metaspace("first", False)),
    "gemma": (REPLACE, None),
    "gemma3": (REPLACE, split(" ", "MergedWithPrevious") | {"pattern": {"String": " "}}),
    "always": (None, metaspace("always", True)),
    "never": (None, metaspace("never", False)),
    "old metaspace": (None, {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}),
    "both": (PREPEND_AND_REPLACE, metaspace("first", False)),
}
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def seeds(quick):
    return range(quick * 40 if IS_LONG else quick)


def spelled(text):
    """In the byte alphabet."""
    step = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return step.pre_tokenize_str(text)[0][0]


def spec_of(tokens, merges, pre_tokenizer, normalizer=None, first_id=0, **options):
    tokens = list(dict.fromkeys([*tokens, *map("".join, merges)]))
    random.Random(0).shuffle(tokens)  # nothing may depend on the order of ids
    vocab = {token: first_id + index for index, token in enumerate(tokens)}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer and dict(pre_tokenizer),
        "model": {"type": "BPE", "vocab": vocab, "merges": [list(merge) for merge in merges], **options},
    }


def byte_spec(merges, extra_tokens=(), pre_tokenizer=BYTE_LEVEL, missing="", **options):
    alphabet = sorted(set(byte_alphabet()) - set(missing))
    return spec_of([*alphabet, *extra_tokens], merges, pre_tokenizer, **options)


def character_spec(characters, merges, style):
    normalizer, pre_tokenizer = SENTENCEPIECE[style]
    options = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    return spec_of(["<unk>", "▁", *BYTE_TOKENS, *characters], merges, pre_tokenizer, normalizer, **options)


def random_merges(rng, symbols, count, *, in_order=True):
    """Some tokens get two derivations, and no text reaches others."""
    tokens, merges = list(symbols), {}
    while len(merges) < count:
        pool = tokens[: len(symbols) + rng.choice([0, 15, 200])]
        merge = rng.choice(pool), rng.choice(pool)
        merges[merge] = None
        tokens.append("".join(merge))
    return list(merges) if in_order else rng.sample(list(merges), count)


def trained(spec, texts, size):
    """The spec with merges learned from the texts, under its own pipeline."""
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=size, max_token_length=24, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    learned = json.loads(tokenizer.to_str())["model"]
    tokens = dict.fromkeys([*spec["model"]["vocab"], *learned["vocab"]])
    vocab = {token: number for number, token in enumerate(tokens)}
    return spec | {"model": spec["model"] | {"vocab": vocab, "merges": learned["merges"]}}
