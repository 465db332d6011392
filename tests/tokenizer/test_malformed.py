"""A tokenizer.json that is damaged anywhere ends in an error that names it, or in the reference's ids."""

import json
import random
from collections import Counter
from copy import deepcopy

import numpy as np
import pytest

from tests.native.pipelines import FLAGS, NFC, SPLITS, byte_spec, character_spec, seeds
from tokbin import ConfigError, DataError
from tokbin.errors import Code
from tokbin.format.settings import Settings
from tokbin.tokenizer.loading import TokenizerFiles, load_for_build
from tokbin.tokenizer.reference import Reference

MERGES = [("a", "b"), ("ab", "c"), ("b", "c"), ("1", "2")]
SPECS = {
    "gpt2": byte_spec(MERGES, normalizer=NFC, unk_token=None, dropout=None, end_of_word_suffix=None),
    "cl100k": byte_spec(
        MERGES, ["cab"], SPLITS["cl100k"], ignore_merges=True, continuing_subword_prefix=None
    ),
    "llama2": character_spec("abc12é", MERGES, "llama2"),
    "mistral": character_spec("abc12é", MERGES, "mistral"),
}
ODD_VALUES = [None, True, False, 0, 1, -1, 1.5, 65536, 2**21, 2**64, "", " ", "a", "a b", "▁", "\0", "\ud800"]
ODD_VALUES += [[], [[]], ["a"], ["a", "b", "c"], {}, {"type": []}, {"type": "Sequence"}]
TEXTS = ["abc cab 1212 e\u0301</s> <t>▁a\n\n", " bc"]


def damage(spec, rng):
    """Removes, renames, repeats or replaces one part, at any depth."""
    parent, key = spec, rng.choice([*spec, "model"] if "model" in spec else [*spec])
    while isinstance(part := parent[key], dict | list) and part and rng.random() < 0.85:
        parent, key = part, rng.choice([*part] if isinstance(part, dict) else range(len(part)))
    sibling = rng.choice([*parent.values()] if isinstance(parent, dict) else parent)
    kind = rng.choice(["remove", "rename or repeat", "sibling", "odd", "odd"])
    if kind == "remove":
        del parent[key]
    elif kind in ("sibling", "odd"):
        parent[key] = deepcopy(sibling if kind == "sibling" else rng.choice(ODD_VALUES))
    elif isinstance(parent, dict):
        parent[str(rng.choice(ODD_VALUES))] = parent.pop(key)
    else:
        parent.append(deepcopy(part))


def outcome(data, parse_special):
    offsets = np.cumsum([0, *(len(text.encode()) for text in TEXTS)])
    try:
        loaded = load_for_build(
            TokenizerFiles("bad.json", data), Settings(eos=False, parse_special=parse_special)
        )
        ids, ends = loaded.encoder().encode(np.frombuffer("".join(TEXTS).encode(), np.uint8), offsets)
    except ConfigError as error:
        assert error.code == Code.BAD_TOKENIZER and "bad.json" in error.what and error.why and error.fix
        return "error"
    except DataError as error:
        assert error.code == Code.ENCODING_FAILED
        return "error"
    expected = Reference(data, "bad.json", parse_special=parse_special).encode(TEXTS)
    assert [part.tolist() for part in np.split(ids, ends[:-1])] == expected
    return loaded.engine_version[0]


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize("seed", seeds(1))
def test_damage_anywhere(name, seed):
    rng = random.Random(f"{name} {seed}")
    size = len(SPECS[name]["model"]["vocab"])
    added = [
        {"id": size, "content": "</s>", **FLAGS, "special": True},
        {"id": size + 1, "content": "<t>", **FLAGS, "normalized": True},
    ]
    whole = json.dumps(SPECS[name] | {"added_tokens": added})
    outcomes = Counter()
    for turn in range(100):
        spec = json.loads(whole)
        for _ in range(rng.choice([1, 1, 2])):
            damage(spec, rng)
        data = bytearray(json.dumps(spec).encode())
        if turn % 10 == 0:
            data[rng.randrange(len(data))] = rng.choice(b'\xff\0"{]0-')
        try:
            outcomes[outcome(bytes(data), parse_special=turn % 2 == 1)] += 1
        except Exception as error:
            error.add_note(f"turn {turn}: {bytes(data)!r}")
            raise
    assert outcomes["error"] > 10 and outcomes["native"] > 5
