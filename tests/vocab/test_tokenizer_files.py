import json
import random

import pytest
import tokenizers
from support import documents, fails, make_texts, write_jsonl

import tokbin
from tests.vocab.trainings import N, files
from tokbin import ConfigError, DataError, train_tokenizer
from tokbin.errors import Code


def test_a_pruned_folder_gives_visible_ids_and_no_other_library_loads_it(tmp_path, cli):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdeé", k=rng.randint(2, 9))) for _ in range(300)]
    texts = [" ".join(rng.choices(words, [1 / n for n in range(1, 301)], k=40)) for _ in range(100)]
    path, tok = write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "tok"
    result = cli("tokenizer", "train", tok, "--from", path, "--vocab-size", N, "--prune", 0.4)["result"]
    lines = [len((tok / name).read_bytes().splitlines()) for name in ("vocab.txt", "inter_vocab.txt")]
    assert lines == [N, result["n_internal"]] and result["n_internal"] > 0
    with pytest.raises(Exception, match=r"PrunedBPE|did not match"):
        tokenizers.Tokenizer.from_file(str(tok / "tokenizer.json"))

    tokbin.build(tmp_path / "out", path, tok, engine="native")
    ids = documents(tmp_path / "out")
    assert {number for each in ids for number in each[:-1]} >= set(range(256, N - 1))
    vocab = json.loads((tok / "tokenizer.json").read_bytes())["model"]["vocab"]
    spelling = {number: token for token, number in vocab.items()}
    decode = tokenizers.decoders.ByteLevel().decode
    assert [decode([spelling[number] for number in each[:-1]]) for each in ids] == texts

    train_tokenizer(tok, path, N, overwrite=True)
    assert not (tok / "vocab.txt").exists()


@pytest.mark.parametrize(
    ("specials", "roles"),
    [
        (["<pad>", "<s>", "</s>"], {"bos_token": "<s>", "eos_token": "</s>"}),
        (["<s>", "<stop>", "<pad>"], {"bos_token": "<s>", "eos_token": "<stop>"}),
        ([], {}),
    ],
)
def test_special_tokens_come_last_and_are_given_roles(tmp_path, data, specials, roles):
    size = 256 + len(specials)
    written = files(train_tokenizer(tmp_path / "tok", data, size, special_tokens=specials).path)
    added = json.loads(written["tokenizer.json"])["added_tokens"]
    assert [(entry["id"], entry["content"]) for entry in added] == list(enumerate(specials, 256))
    config = json.loads(written["tokenizer_config.json"])
    assert {key: value for key, value in config.items() if key.endswith("_token")} == roles


def test_text_that_does_not_fit_the_vocabulary_asked_for(tmp_path, data):
    with fails(ConfigError, Code.BAD_SPECIAL_TOKEN, "'Ġthe'", "<|name|>"):
        train_tokenizer(tmp_path / "tok", data, N, special_tokens="Ġthe")
    path = write_jsonl(tmp_path / "a.jsonl", ["=" * 16384] * 20 + make_texts(20))
    with fails(DataError, Code.CANNOT_PRUNE, "8,192 bytes"):
        train_tokenizer(tmp_path / "other", path, 290, min_exposure=1)
