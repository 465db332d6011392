"""Which tokens begin a document, end it and pad it, and the reasons that are given."""

import pytest
from support import documents, fails, make_texts, stop_partway, write_jsonl

import tokbin
from tokbin import ConfigError, Tokenizer
from tokbin.errors import Code
from tokbin.format.settings import Settings
from tokbin.tokenizer.loading import load_for_build

CONFIG = "tokenizer_config.json"
TEXT = {"Sequence": {"id": "A", "type_id": 0}}
START = {"SpecialToken": {"id": "start", "type_id": 0}}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}


def template(*single):
    known = {"start": {"id": "start", "ids": [1], "tokens": ["<s>"]}}
    pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": known}


def loaded(tokenizer, **settings):
    """The vocabulary, and the last thing said under each code."""
    result = load_for_build(tokenizer, Settings(**settings), "tokenizers")
    return result.vocabulary, {issue.code: f"{issue.level}: {issue.message}" for issue in result.issues}


@pytest.mark.parametrize(
    ("name", "eos", "reason", "remarks"),
    [
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            0,
            "'<|im_end|>', which tokenizer_config.json names, ends a chat turn",
            {Code.TEXT_DROPPED: "(hex 04 06 13 14 16 1D F1 F2)"},
        ),
        ("FacebookAI/roberta-base", 2, "by config.json", {Code.BOS_LEFT_OUT: "'<s>'"}),
        ("google-t5/t5-small", 1, "by tokenizer_config.json", {}),
        ("google-bert/bert-base-uncased", 102, "by its well-known name", {Code.BOS_LEFT_OUT: "'[CLS]'"}),
    ],
)
def test_published_tokenizers(name, eos, reason, remarks):
    vocabulary, said = loaded(name)
    assert vocabulary.eos_id == eos and reason in said.pop(Code.SPECIAL_TOKEN_CHOSEN)
    assert said.keys() == {Code.ENGINE_CHOSEN, *remarks}
    assert all(words in said[code] for code, words in remarks.items())


def test_the_flag_comes_first_then_each_config_file_then_a_name(folder_with):
    configs = {
        CONFIG: {"eos_token": "<a>"},
        "special_tokens_map.json": {"eos_token": {"content": "<b>"}},
        "config.json": {"eos_token_id": 402},
        "generation_config.json": {"eos_token_id": [403, 400]},
    }
    folder = folder_with(more=["<a>", "<b>", "<c>", "<d>"], configs=configs)
    origins = [("--eos-token", 1), *zip(configs, range(400, 404), strict=True), ("its well-known name", 0)]
    for origin, eos in origins:
        vocabulary, said = loaded(folder, eos_token="<s>" if origin == "--eos-token" else None)
        assert vocabulary.eos_id == eos and f"(id {eos}), by {origin}" in said[Code.SPECIAL_TOKEN_CHOSEN]
        (folder / origin).unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("turn", "text"),
    [
        ("<|im_end|>", "<|endoftext|>"),
        ("<|eot_id|>", "<|end_of_text|>"),
        ("<|eot|>", "<|end_of_text|>"),
        ("<end_of_turn>", "<eos>"),
        ("<|end|>", "</s>"),
        ("<|return|>", "<|endoftext|>"),
        ("<|END_OF_TURN_TOKEN|>", "<EOS_TOKEN>"),
    ],
)
def test_the_end_of_a_turn_gives_way_unless_asked_for(folder_with, turn, text):
    folder = folder_with([text, turn], configs={CONFIG: {"eos_token": turn}})
    vocabulary, said = loaded(folder)
    assert vocabulary.eos_id == 0 and f"{turn!r}, which" in said[Code.SPECIAL_TOKEN_CHOSEN]
    assert loaded(folder, eos_token=turn)[0].eos_id == 1


@pytest.mark.parametrize(
    ("configs", "eos"),
    [
        ({CONFIG: {"eos_token": "<over>"}}, 1),
        ({CONFIG: {"eos_token": "<over>", "chat_template": "{{ m.content }}<over>"}}, 0),
        ({CONFIG: {"eos_token": "<over>", "chat_template": "{{ m.content + eos_token }}"}}, 0),
        ({CONFIG: {"eos_token": "<over>", "chat_template": [{"name": "a", "template": "{{ m }}<over>"}]}}, 0),
        ({CONFIG: {"eos_token": "<over>", "chat_template": "{{ m.content }}<|im_end|>"}}, 1),
        ({CONFIG: {"eos_token": "<over>"}, "chat_template.jinja": "{{ m.content }}<over>"}, 0),
        ({CONFIG: {"eos_token": "</s>", "chat_template": "{{ m.content + eos_token }}"}}, 401),
        ({"config.json": {"eos_token_id": [1, 0]}}, 0),
        ({"generation_config.json": {"eos_token_id": [400]}}, 0),
        ({CONFIG: {"eos_token": "<|im_end|>"}, "generation_config.json": {"eos_token_id": [400, 401]}}, 401),
        ({CONFIG: {"eos_token": None}, "config.json": {"eos_token_id": [True, None, "1"]}}, 0),
    ],
)
def test_chat_templates_and_lists_of_ids(folder_with, configs, eos):
    folder = folder_with(["<|endoftext|>", "<over>"], ["<|im_end|>", "</s>"], configs=configs)
    assert loaded(folder)[0].eos_id == eos


def test_an_html_tag_is_no_end_of_text(folder_with):
    assert loaded(folder_with(["[SEP]", "<|im_end|>"], ordinary=["</s>"]))[0].eos_id == 0
    configs = {CONFIG: {"eos_token": "<|im_end|>"}}
    vocabulary, said = loaded(folder_with(["[SEP]", "<|im_end|>"], ordinary=["</s>"], configs=configs))
    assert vocabulary.eos_id == 1 and "has no end of text" in said[Code.SPECIAL_TOKEN_CHOSEN]


@pytest.mark.parametrize(("second", "bos"), [("<s>", 1), ("<pad>", 0)])
def test_the_start_of_a_turn_gives_way(folder_with, second, bos):
    configs = {CONFIG: {"bos_token": "<|im_start|>"}}
    folder = folder_with(["<|endoftext|>", second], ["<|im_start|>"], configs=configs)
    assert loaded(folder, bos=True)[0].bos_id == bos


def test_a_source_keeps_its_eos_though_the_chat_template_is_not_stored(tmp_path, folder_with):
    configs = {CONFIG: {"eos_token": "<over>", "chat_template": "<over>"}}
    folder, out = folder_with(["<|endoftext|>", "<over>"], configs=configs), tmp_path / "out"
    tokbin.build(out, write_jsonl(tmp_path / "a.jsonl", ["a"]), folder)
    tokbin.build(out, write_jsonl(tmp_path / "b.jsonl", ["b"]), append=True)
    assert [ids[-1] for ids in documents(out)] == [0, 0]


@pytest.mark.parametrize("asked", [True, False])
def test_resume_append_and_repair_keep_the_end_of_a_turn(tmp_path, folder_with, monkeypatch, cli, asked):
    folder = folder_with(more=["<|im_end|>"], configs={CONFIG: {"eos_token": "<|im_end|>"}})
    out, path = tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", make_texts(60))
    with monkeypatch.context() as patch:
        if not asked:  # as by a release that did not know this name
            patch.setitem(tokbin.tokenizer.special._OF_A_TURN, "eos", [])
        stop_partway(out, path, folder, unit_size="4K", **({"eos_token": "<|im_end|>"} if asked else {}))
    tokbin.build(out, resume=True)
    tokbin.build(out, write_jsonl(tmp_path / "b.jsonl", ["b"]), append=True)
    min(out.glob("*/*.bin")).unlink()
    assert cli("build", out, "--repair")["exit_code"] == 0
    assert [ids[-1] for ids in documents(out)] == [400] * 61


@pytest.mark.parametrize(
    ("config", "named"), [({"eos_token": "<gone>"}, "'<gone>'"), ({"eos_token_id": 999}, "the id 999")]
)
def test_a_configured_eos_that_is_absent_is_named(folder_with, config, named):
    vocabulary, said = loaded(folder_with(configs={"config.json": config}))
    assert vocabulary.eos_id == 0
    assert said[Code.NO_SPECIAL_TOKEN].startswith(f"warning: config.json names {named} as EOS")
    with fails(ConfigError, Code.NO_SPECIAL_TOKEN, named):
        loaded(folder_with(["<a>", "<b>"], configs={"config.json": config}))


@pytest.mark.parametrize(
    ("settings", "what"),
    [({}, "cannot tell the EOS"), ({"eos_token": "<c>"}, "no token '<c>'"), ({"bos": True}, "the BOS")],
)
def test_with_no_token_nothing_is_written_and_the_candidates_are_listed(
    tmp_path, folder_with, settings, what
):
    path = write_jsonl(tmp_path / "a.jsonl", ["a"])
    with fails(ConfigError, Code.NO_SPECIAL_TOKEN, what, "'<a>', '<b>'"):
        tokbin.build(tmp_path / "out", path, folder_with(["<a>", "<b>"]), **settings)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("parts", "adds_bos"),
    [
        ({"post_processor": template(START, TEXT)}, True),
        ({"post_processor": {"type": "Sequence", "processors": [BYTE_LEVEL, template(START, TEXT)]}}, True),
        (
            {"post_processor": {"type": "BertProcessing", "cls": ["<s>", 1], "sep": ["<|endoftext|>", 0]}},
            True,
        ),
        ({"configs": {CONFIG: {"add_bos_token": True}}}, True),
        ({"configs": {CONFIG: {"add_bos_token": False, "bos_token": "<s>"}}}, False),
        ({"post_processor": template(TEXT, START)}, False),
        ({"post_processor": BYTE_LEVEL}, False),
    ],
)
def test_a_bos_is_remarked_on_or_inserted_once(tmp_path, folder_with, parts, adds_bos):
    folder, path = folder_with(**parts), write_jsonl(tmp_path / "a.jsonl", ["a"])
    assert (Code.BOS_LEFT_OUT in loaded(folder)[1]) == adds_bos
    result = tokbin.build(tmp_path / "out", path, folder, bos=True, engine="tokenizers")
    assert Code.BOS_LEFT_OUT not in [issue.code for issue in result.issues]
    assert documents(tmp_path / "out") == [[1, 66, 0]]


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
