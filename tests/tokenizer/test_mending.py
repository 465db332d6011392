"""The faults of published tokenizers, beside transformers."""

import json

import pytest
from support import write_jsonl

import tokbin
from tests.native.pipelines import FLAGS, SPLITS
from tests.tokenizer.cases import needs_0x
from tokbin import Tokenizer
from tokbin.errors import Code

TEXT = "a <think>the 1234 HelloWorld's</think> 'The'<|tool|> b"
DECLARED = {
    "401": {"content": "</think>", **FLAGS, "rstrip": True},
    "400": {"content": "<think>", **FLAGS},
    "409": {"content": "<|tool|>", **FLAGS, "special": True},
    "0": {"content": "<|endoftext|>", **FLAGS, "special": True},
}
CONFIG = {"tokenizer_class": "PreTrainedTokenizerFast"}
CONFIGS = {
    "decoder": {"tokenizer_config.json": CONFIG | {"added_tokens_decoder": DECLARED}},
    "file": {"tokenizer_config.json": CONFIG, "added_tokens.json": {"</think>": 401, "<think>": 400}},
}


def faults(result):
    return [issue for issue in result.issues if issue.code in (Code.TOKENS_MISSING, Code.WRONG_PATTERN)]


def ids_of_transformers(folder, **options):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder, **options).encode(TEXT, add_special_tokens=False)


@needs_0x
@pytest.mark.parametrize("configs", CONFIGS)
def test_mending_gives_the_ids_of_transformers(folder_with, tmp_path, cli, configs):
    folder = folder_with(configs=CONFIGS[configs])
    plain, expected = Tokenizer.load(folder, parse_special=True), ids_of_transformers(folder)
    assert plain.encode(TEXT).ids != expected
    for number, source in enumerate([folder, plain.save(tmp_path / "saved") / "tokenizer.tokbin"]):
        cli("tokenizer", "convert", source, out := tmp_path / f"mended{number}", "--mend")
        mended = Tokenizer.load(out, parse_special=True)
        assert mended.encode(TEXT).ids == expected == ids_of_transformers(out)
        assert not faults(mended)


@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_every_way_of_loading_warns(folder_with, tmp_path, engine):
    folder, data = folder_with(configs=CONFIGS["decoder"]), write_jsonl(tmp_path / "a.jsonl", [TEXT])
    saved = Tokenizer.load(folder).save(tmp_path / "saved")
    for number, source in enumerate([folder, saved, saved / "tokenizer.tokbin"]):
        built = tokbin.build(tmp_path / f"out{number}", data, source, engine=engine)
        for result in (built, Tokenizer.load(source, engine=engine), tokbin.check_tokenizer(source)):
            [issue] = faults(result)
            assert issue.level == "warning" and "('<think>', '</think>')" in issue.message
            assert "--mend" in issue.message


def test_no_warning_where_the_ids_are_the_same(folder_with):
    config = {"added_tokens_decoder": {"0": DECLARED["0"], "400": DECLARED["409"], "x": 1, "7": None}}
    folder = folder_with(configs={"tokenizer_config.json": config, "added_tokens.json": {"<think>": 400}})
    assert not faults(Tokenizer.load(folder))
    assert faults(Tokenizer.load(folder, parse_special=True))
    assert not faults(Tokenizer.load(folder_with(configs={"added_tokens.json": "damaged"})))


@needs_0x
def test_mistrals_pattern(folder_with, tmp_path, cli):
    model = {"model_type": "mistral3", "transformers_version": "4.50.0"}
    folder = folder_with(configs={"config.json": model}, pre_tokenizer=SPLITS["cl100k"])
    assert not faults(Tokenizer.load(folder))  # too small to be Tekken
    spec = json.loads((folder / "tokenizer.json").read_text())
    spec["model"]["vocab"] |= {"oW": 400} | {f"x{number}": number for number in range(401, 100_100)}
    spec["model"]["merges"].insert(0, ["o", "W"])
    (folder / "tokenizer.json").write_text(json.dumps(spec))

    plain, expected = Tokenizer.load(folder), ids_of_transformers(folder, fix_mistral_regex=True)
    assert [issue.code for issue in faults(plain)] == [Code.WRONG_PATTERN]
    assert plain.encode(TEXT).ids != expected
    cli("tokenizer", "convert", plain.save(tmp_path / "saved"), tmp_path / "mended", "--mend")
    mended = Tokenizer.load(tmp_path / "mended")
    assert mended.encode(TEXT).ids == expected and not faults(mended)

    (folder / "config.json").write_text(json.dumps(model | {"model_type": "llama"}))
    assert not faults(Tokenizer.load(folder))
