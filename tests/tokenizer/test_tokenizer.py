"""`tokbin.Tokenizer`: a build's ids, in every form that it takes and gives."""

import json
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import documents, fails, write_jsonl

import tokbin
from tests.tokenizer.cases import as_files, needs_0x, pruned, rows
from tokbin import Tokenizer
from tokbin.errors import Code


def test_the_ids_are_those_of_a_build(tokenizer, texts, tmp_path):
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", texts), tokenizer, bos=True)
    stored = documents(tmp_path / "out")
    assert rows(tokenizer.encode_flat(texts, bos=True, eos=True)) == stored
    assert tokenizer.fingerprint == tokbin.read_source(tmp_path / "out").meta.vocabulary.fingerprint
    expected = [ids[1:-1] for ids in stored]
    # All are made before any is read, so a buffer that was handed out twice would show.
    for encodings in (list(map(tokenizer, texts)), tokenizer.encode_batch(iter(texts))):
        assert [each.ids for each in encodings] == expected
    assert (
        tokenizer.count_tokens(texts) == list(map(tokenizer.count_tokens, texts)) == list(map(len, expected))
    )
    assert list(map(tokenizer.decode, expected)) == texts


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (lambda t: t.encode(b"a"), Code.BAD_ARGUMENT, "a str"),
        (lambda t: t.encode_batch("text"), Code.BAD_ARGUMENT, "a list of str"),
        (lambda t: t.encode_flat(["a", None]), Code.BAD_ARGUMENT, "text 1 of"),
        (lambda t: t.encode_flat(pa.chunked_array([["a"], ["b", None]])), Code.BAD_TEXT, "text 2 of"),
        (lambda t: t.encode_flat(pa.array([b"a", b"\xff"])), Code.BAD_TEXT, "not valid UTF-8"),
        (lambda t: t.encode_flat(pa.array([1])), Code.BAD_ARGUMENT, "int64"),
        (lambda t: t.encode_flat(["a"], threads=0), Code.BAD_ARGUMENT, "threads"),
        (lambda t: t.encode("a", max_len=3), Code.BAD_ARGUMENT, "max_length"),
        (lambda t: t.encode("a", max_length=-1), Code.BAD_ARGUMENT, "from 0"),
        (lambda t: t.encode("a", truncation="only_first"), Code.BAD_ARGUMENT, "given with truncation"),
        (lambda t: t.encode("a", padding="max_length"), Code.BAD_ARGUMENT, "or a length"),
        (lambda t: t.encode("a", padding=4), Code.NO_PAD, "pass pad_id"),
        (lambda t: t.encode("a", padding=4, pad_id=400), Code.BAD_ARGUMENT, "below 400"),
        (lambda t: t.encode("a").offsets, Code.BAD_ARGUMENT, "offsets=True"),
        (lambda t: t.decode([5, 400]), Code.UNKNOWN_ID, "id 400, at position 1"),
        (lambda t: t.decode(np.array([-100])), Code.UNKNOWN_ID, "0 to 399"),
        (lambda t: t.decode_stream().step(1 << 70), Code.UNKNOWN_ID, "0 to 399"),
        (lambda t: t.decode(np.zeros((2, 2), int)), Code.BAD_ARGUMENT, "one dimension"),
        (lambda t: t.decode([1.0]), Code.BAD_ARGUMENT, "float"),
    ],
)
def test_bad_input(tokenizer, call, code, words):
    with fails(tokbin.TokbinError, code, words):
        call(tokenizer)


def test_an_id_in_a_gap_and_a_tokenizer_without_eos(tiny):
    spec = json.loads(Path(tiny).read_text()) | {"added_tokens": []}
    spec["model"]["vocab"] = {token: id for token, id in spec["model"]["vocab"].items() if id > 1}
    tokenizer = Tokenizer.load(as_files(spec))
    assert (tokenizer.eos_id, tokenizer.bos_id, tokenizer.pad_id, tokenizer.vocab_size) == (
        None,
        None,
        None,
        400,
    )
    with fails(tokbin.OutOfRangeError, Code.UNKNOWN_ID, "gap"):
        tokenizer.decode([1])
    with fails(tokbin.ConfigError, Code.NO_SPECIAL_TOKEN, "no EOS"):
        tokenizer.encode_flat(["a"], eos=True)


@pytest.mark.parametrize(
    ("options", "tokens", "offsets"),
    [
        ({}, ["ab", "c", "d"], [(0, 2), (2, 3), (3, 4)]),
        ({"engine": "tokenizers"}, ["ab", "c", "d"], [(0, 2), (2, 3), (3, 4)]),
        ({"fewest_tokens": True}, ["ab", "cd"], [(0, 2), (2, 4)]),
    ],
)
def test_pruned_and_fewest_tokens(options, tokens, offsets):
    tokenizer = Tokenizer.load(pruned(), **options)
    ids = [tokenizer.vocab[token] for token in tokens]
    assert rows(tokenizer.encode_flat(["abcd"])) == [ids]
    assert tokenizer.count_tokens("abcd") == len(ids)
    assert tokenizer.decode(ids) == tokenizer.decode_stream().step(ids) == "abcd"
    pair = tokenizer("abcd", "é", add_special_tokens=True, offsets=True, padding=len(ids) + 6)
    assert pair.tokens == ["<s>", *tokens, "</s>", "Ã", "©", "</s>", "<pad>"]
    assert pair.offsets == [(0, 0), *offsets, (0, 0), (0, 2), (0, 2), (0, 0), (0, 0)]
    with fails(tokbin.OutOfRangeError, Code.UNKNOWN_ID):
        tokenizer.decode([tokenizer.vocab_size])  # the id that the internal token has inside
    with fails(tokbin.CompatibilityError, Code.NOT_IN_LIBRARY, "other ids"):
        tokenizer.to_transformers()


def test_pickles(tokenizer, texts):
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert (copy.engine, copy(texts[0]).ids) == (tokenizer.engine, tokenizer(texts[0]).ids)
    encoding = tokenizer("the", padding=3, pad_id=0)
    sent = pickle.dumps(encoding)
    assert len(sent) < 1000
    assert (pickle.loads(sent).tokens, pickle.loads(sent).attention_mask) == (
        encoding.tokens,
        encoding.attention_mask,
    )


@needs_0x
def test_transformers_gets_the_mended_tokenizer(folder_with, texts, tmp_path):
    import transformers

    config = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>", "chat_template": "{{ eos_token }}"}
    config |= {"unk_token": "<absent>", "add_bos_token": True}
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    folder = folder_with(more=["<unused0>"], configs={"tokenizer_config.json": config}, truncation=truncation)
    ours = Tokenizer.load(folder, parse_special=True)
    expected = ours.encode_batch(texts[:9], padding=True)
    saved = transformers.PreTrainedTokenizerFast.from_pretrained(ours.save(tmp_path / "saved"))
    for theirs in (ours.to_transformers(), saved):
        assert (theirs.pad_token_id, theirs.eos_token_id, len(theirs)) == (400, 0, 401)
        assert theirs.chat_template == config["chat_template"]
        assert theirs(texts[:9], padding=True)["input_ids"] == [each.ids for each in expected]
