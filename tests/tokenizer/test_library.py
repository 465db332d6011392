"""`tokbin.Tokenizer`: a build's ids, in every form that it takes and gives."""

import json
import multiprocessing
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import documents, expected_ids, fails, write_jsonl

import tokbin
from tests.native.pipelines import BYTE_LEVEL, NFC
from tests.tokenizer.library_cases import as_files, files_of, needs_0x, pruned
from tokbin import Tokenizer
from tokbin.errors import Code
from tokbin.tokenizer.api import text_runs as runs
from tokbin.tokenizer.reference import IS_1X


@pytest.fixture(scope="module", params=["native", "tokenizers"])
def tokenizer(request, tiny):
    return Tokenizer.load(tiny, engine=request.param)


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(runs, "RUN_SIZE", 2000)


def rows(flat):
    ids, offsets = flat
    return [ids[start:stop].tolist() for start, stop in pairwise(offsets)]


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


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()])
def test_arrow_arrays(tokenizer, tiny, texts, kind):
    texts = ["", *texts[:50], ""]
    array, expected = pa.array(texts, kind), expected_ids(tiny, texts, eos=None)
    assert rows(tokenizer.encode_flat(array[3:])) == expected[3:]
    assert rows(tokenizer.encode_flat(pa.chunked_array([array[:1], array[:0], array[1:]]))) == expected
    assert [each.ids for each in tokenizer.encode_batch(pa.array(texts))] == expected


def test_nothing_and_half_a_surrogate(tokenizer):
    ids, offsets = tokenizer.encode_flat([])
    assert (ids.dtype, ids.tolist(), offsets.tolist()) == (np.uint16, [], [0])
    assert rows(tokenizer.encode_flat(["", ""], eos=True)) == [[tokenizer.eos_id]] * 2
    assert tokenizer.encode("").ids == tokenizer.encode_batch([], padding=True, pad_id=0) == []
    assert tokenizer("a\ud800").ids == tokenizer.encode_batch(["a\ud800"])[0].ids == tokenizer("a\ufffd").ids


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


def test_a_stream_gives_each_character_once_it_is_whole(tokenizer):
    stream, ids = tokenizer.decode_stream(), tokenizer("a𝄞b").array
    assert list(map(stream.step, ids)) == ["a", "", "", "", "𝄞", "b"]
    assert (stream.step(ids[:3]), stream.finish(), stream.step(ids)) == ("a", "\ufffd", "a𝄞b")


def test_a_stream_holds_back_a_run_of_byte_tokens():
    tokenizer = Tokenizer.load(files_of("sentencepiece"))
    stream = tokenizer.decode_stream()
    ids = [tokenizer.vocab[token] for token in ("▁", "é", "▁", "<0xC3>", "<0x9F>", "é")]
    assert list(map(stream.step, ids)) == ["", "é", " ", "", "", "ßé"]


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


@pytest.mark.parametrize(("fewest", "last"), [(False, [(5, 6), (6, 7)]), (True, [(5, 7)])])
def test_their_offsets_where_the_pipeline_changes_the_text(fewest, last):
    files = pruned(normalizer=NFC, pre_tokenizer=BYTE_LEVEL | {"add_prefix_space": True})
    tokenizer = Tokenizer.load(files, fewest_tokens=fewest)
    if IS_1X:
        with fails(tokbin.CompatibilityError, Code.NOT_IN_LIBRARY, "install tokenizers 0.23"):
            tokenizer("\u212babcd", offsets=True)
    else:  # a space is put first, and the Angstrom sign's three bytes become two
        assert tokenizer("\u212babcd", offsets=True).offsets == [(0, 3), (0, 3), (0, 3), (3, 5), *last]


@pytest.mark.parametrize(
    ("more", "config", "pad", "code"),
    [
        (["<x>", "<pad>"], {"pad_token": "<x>"}, "<x>", Code.PAD_CHOSEN),
        (["<x>"], {"pad_token_id": 400}, "<x>", Code.PAD_CHOSEN),
        (["<|reserved_0|>", "<|finetune_right_pad_id|>"], {}, "<|finetune_right_pad_id|>", Code.PAD_REPLACED),
        (["<|image_pad|>", "<unused0>"], {"pad_token": "<|endoftext|>"}, "<unused0>", Code.PAD_REPLACED),
        (
            ["<|im_end|>", "[PAD]"],
            dict.fromkeys(["pad_token", "eos_token"], "<|im_end|>"),
            "[PAD]",
            Code.PAD_REPLACED,
        ),
        (["<extra_id_0>", "<unk>"], {"pad_token": "<|endoftext|>"}, "<|endoftext|>", Code.NO_PAD),
        ([], {"pad_token": "<absent>"}, None, Code.NO_PAD),
    ],
)
def test_the_pad_token(folder_with, more, config, pad, code):
    tokenizer = Tokenizer.load(
        folder_with(more=more, ordinary=["<PAD>"], configs={"tokenizer_config.json": config})
    )
    assert (tokenizer.pad_id, tokenizer.issues[-1].code) == (tokenizer.vocab.get(pad), code)
    assert (tokenizer.issues[-1].level == "warning") == (tokenizer.pad_id == tokenizer.eos_id)


@needs_0x
def test_transformers_gets_the_mended_tokenizer(folder_with, texts, tmp_path):
    import transformers

    config = {"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>", "chat_template": "{{ eos_token }}"}
    truncation = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    folder = folder_with(more=["<unused0>"], configs={"tokenizer_config.json": config}, truncation=truncation)
    ours = Tokenizer.load(folder, parse_special=True)
    expected = ours.encode_batch(texts[:9], padding=True)
    saved = transformers.PreTrainedTokenizerFast.from_pretrained(ours.save(tmp_path / "saved"))
    for theirs in (ours.to_transformers(), saved):
        assert (theirs.pad_token_id, theirs.eos_token_id, len(theirs)) == (400, 0, 401)
        assert theirs.chat_template == config["chat_template"]
        assert theirs(texts[:9], padding=True)["input_ids"] == [each.ids for each in expected]


def test_threads_share_one(tokenizer, tiny, texts):
    def work(first):
        mine = texts[first::8]
        return [tokenizer(text).ids for text in mine], rows(tokenizer.encode_flat(mine))

    expected = expected_ids(tiny, texts, eos=None)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [(expected[first::8],) * 2 for first in range(8)]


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


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_other_threads_encode(tokenizer, texts):
    expected, is_over = tokenizer.count_tokens(texts), threading.Event()

    def keep_busy():
        while not is_over.is_set():
            tokenizer.count_tokens(texts[0] * 100)

    def check():
        assert tokenizer.count_tokens(texts) == expected

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(keep_busy)
        child.start()
        is_over.set()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
