import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
from support import TOKBIN, documents, expected_ids, fails, oracle, write_jsonl

import tokbin
from tokbin import ConfigError, Tokenizer, native
from tokbin.errors import Code

CASES = [json.loads(line) for line in (Path(__file__).parent.parent / "data/exact-ids.jsonl").open()]


def edited(path, folder, **changes):
    (folder / "edited.json").write_text(json.dumps(json.loads(Path(path).read_text()) | changes))
    return folder / "edited.json"


@pytest.mark.parametrize("name", sorted({case["tokenizer"] for case in CASES}))
def test_the_tricky_strings_get_the_reference_ids(tmp_path, name):
    cases = [case for case in CASES if case["tokenizer"] == name]
    path = write_jsonl(tmp_path / "a.jsonl", [case["text"] for case in cases])
    if tokbin.build(tmp_path / "out", path, name).engine.startswith("tokenizers 1."):
        pytest.skip("off the kernel the ids are those of 1.x, which differs from 0.23 on some of these")
    eos = tokbin.read_source(tmp_path / "out").meta.eos_id
    assert documents(tmp_path / "out") == [[*case["ids"], eos] for case in cases]


def test_the_engines_agree_and_are_recorded(tmp_path, data, texts, gpt2):
    for engine, recorded in [("auto", "native 1"), ("tokenizers", f"tokenizers {tokenizers.__version__}")]:
        result = tokbin.build(tmp_path / engine, data, gpt2, engine=engine)
        assert documents(tmp_path / engine) == expected_ids(gpt2, texts)
        assert result.engine == recorded
        assert (
            json.loads((tmp_path / engine / result.build / "plan.json").read_text())["engine"]
            == recorded.split()
        )


@pytest.mark.skipif("TOKENIZERS_1" not in os.environ, reason="`make test` installs tokenizers 1.x")
@pytest.mark.parametrize(("engine", "recorded"), [("auto", "native 1"), ("tokenizers", "tokenizers 1.0.0")])
def test_beside_tokenizers_1(tmp_path, data, texts, tiny, engine, recorded):
    truncation = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    command = [*TOKBIN, "build", tmp_path / "out", "--from", data, "--engine", engine, "--json"]
    command += ["--tokenizer", edited(tiny, tmp_path, truncation=truncation)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.environ["TOKENIZERS_1"]})
    assert json.loads(printed)["result"]["engine"] == recorded
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)


def test_without_the_kernel_a_warning_names_the_cost_and_the_fix(tmp_path, data, texts, tiny, monkeypatch):
    monkeypatch.setattr(native, "AVAILABLE", False)
    [warning] = [
        issue for issue in tokbin.build(tmp_path / "out", data, tiny).issues if issue.level == "warning"
    ]
    assert "slower" in warning.message and "compiler" in warning.message
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)


def test_a_declined_pipeline_says_why(tmp_path, tiny):
    path = edited(tiny, tmp_path, normalizer={"type": "Lowercase"})
    assert "Lowercase" in Tokenizer.load(path).issues[0].message
    with fails(ConfigError, Code.BAD_TOKENIZER, "Lowercase"):
        Tokenizer.load(path, engine="native")


@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_bos_and_eos_flags(tmp_path, tiny, engine):
    path = write_jsonl(tmp_path / "a.jsonl", ["a<|endoftext|>b"])
    [plain] = expected_ids(tiny, ["a<|endoftext|>b"], eos=None)
    assert 0 not in plain
    cases = [({"bos": True}, [1, *plain, 0]), ({"eos": False}, plain), ({"eos_token": "<s>"}, [*plain, 1])]
    for number, (settings, ids) in enumerate(cases):
        tokbin.build(tmp_path / str(number), path, tiny, engine=engine, **settings)
        assert documents(tmp_path / str(number)) == [ids]


def test_parse_special(tmp_path, tiny):
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", ["a<s>b"]), tiny, parse_special=True)
    assert documents(tmp_path / "out") == [
        [oracle(tiny).token_to_id("a"), 1, oracle(tiny).token_to_id("b"), 0]
    ]


@pytest.mark.skipif(tokenizers.__version__ >= "1", reason="1.x saves in a format of its own")
def test_the_fingerprint_ignores_spelling_but_not_content(tmp_path, gpt2):
    def fingerprint(path):
        return Tokenizer.load(path).fingerprint

    tokenizers.Tokenizer.from_file(gpt2).save(str(tmp_path / "saved.json"))
    model = json.loads(Path(gpt2).read_text())["model"]
    assert fingerprint(tmp_path / "saved.json") == fingerprint(gpt2)
    assert fingerprint(edited(gpt2, tmp_path, model=model | {"merges": model["merges"][:-1]})) != fingerprint(
        gpt2
    )


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b'{"model": {"type": "BPE"}}', b"\xff\xfe"])
def test_a_malformed_tokenizer_is_an_error(tmp_path, content):
    (tmp_path / "bad.json").write_bytes(content)
    with fails(ConfigError, Code.BAD_TOKENIZER, "bad.json"):
        Tokenizer.load(tmp_path / "bad.json")


def test_a_missing_path_is_not_looked_up_on_the_hub(tmp_path):
    for path in ["absent/tokenizer.json", str(tmp_path)]:
        with fails(ConfigError, Code.TOKENIZER_NOT_FOUND, "neither a file nor a folder"):
            Tokenizer.load(path)


@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_saved_truncation_and_padding_have_no_effect(tmp_path, tiny, engine):
    truncation = {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    padding = {"strategy": {"Fixed": 64}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 1, "pad_type_id": 0, "pad_token": "<s>"}
    tokenizer = edited(tiny, tmp_path, truncation=truncation, padding=padding)
    tokbin.build(
        tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", ["a", "aaaaa"]), tokenizer, engine=engine
    )
    assert documents(tmp_path / "out") == [[66, 0], [66, 66, 66, 66, 66, 0]]


@pytest.mark.parametrize("engine", ["auto", "tokenizers"])
def test_dropout_is_refused(folder_with, engine):
    with fails(ConfigError, Code.BAD_TOKENIZER, "dropout", "null"):
        Tokenizer.load(folder_with(model={"dropout": 0.1}), engine=engine)


@pytest.mark.parametrize("engine", ["native", "tokenizers"])
@pytest.mark.parametrize(("largest", "dtype"), [(65_535, "uint16"), (65_536, "uint32"), (70_000, "uint32")])
def test_the_width_follows_the_largest_id(tmp_path, folder_with, engine, largest, dtype):
    folder = folder_with(model={"vocab": {"</s>": 0, "a": largest}, "merges": []}, added_tokens=[])
    tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", ["aa"]), folder, engine=engine)
    assert tokbin.read_source(tmp_path / "out").dtype == dtype
    assert documents(tmp_path / "out") == [[largest, largest, 0]]


@pytest.mark.skipif(tokenizers.__version__ >= "1", reason="1.x reads its own format")
def test_a_file_of_tokenizers_1_is_named_as_such(tmp_path, tiny):
    with pytest.raises(tokbin.ConfigError, match=r"tokenizers 1\.x saved it"):
        Tokenizer.load(edited(tiny, tmp_path, version="2.0"))


@pytest.mark.skipif(tokenizers.__version__ < "1", reason="only 1.x saves this format")
def test_a_file_of_tokenizers_1_runs_on_it(tmp_path, gpt2):
    tokenizers.Tokenizer.from_file(gpt2).save(str(tmp_path / "saved.json"))
    tokenizer = Tokenizer.load(tmp_path / "saved.json")
    assert Code.TEXT_DROPPED not in [issue.code for issue in tokenizer.issues]
    assert "tokenizers 1.x saved it" in tokenizer.issues[0].message
    assert (tokenizer("Hello world").ids, tokenizer.eos_id) == ([15496, 995], 50256)


@pytest.mark.skipif("TOKENIZERS_1" not in os.environ, reason="`make test` installs tokenizers 1.x")
@pytest.mark.parametrize("tokens", [{"more": ["<é▁>", "  "]}, {"ordinary": ["a▁b", "a b"]}])
def test_tokenizers_1_changes_neither_vocabulary_nor_fingerprint(folder_with, tokens):
    folder = folder_with(**tokens)
    program = "import json, sys, tokbin; t = tokbin.Tokenizer.load(sys.argv[1]); "
    program += "print(json.dumps([dict(t.vocab), t.fingerprint]))"
    environment = os.environ | {"PYTHONPATH": os.environ["TOKENIZERS_1"]}
    printed = subprocess.check_output([sys.executable, "-c", program, folder], env=environment)
    expected = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    assert json.loads(printed) == [expected, tokbin.Tokenizer.load(folder).fingerprint]
