import pytest
from support import write_jsonl

import tokbin
from tokbin.errors import Code

LONG = "word " * 2000


@pytest.mark.parametrize(
    ("texts", "options", "levels"),
    [
        (["A story.<|endoftext|>"] * 100, {}, ["warning"]),
        ([f"{LONG}\n<|endoftext|>\n", LONG] * 10, {}, ["warning"]),
        ([f"<|im_start|>user\n{LONG}"] * 10, {"engine": "tokenizers"}, ["warning"]),
        (["[INST] Hello"] * 10, {}, ["warning"]),
        (["GPT-2 ends a text in '<|endoftext|>', as you know"] * 100, {}, ["info"]),
        (["<|im_start|>user"] * 100, {"parse_special": True}, []),
        (["<|im_start|>user"] * 5 + ["plain"] * 25, {}, []),
        (["<|im_start|>user"] * 4, {}, []),
        (["<s>struck out</s><|no_token|>"] * 100, {}, []),
    ],
)
def test_a_build_says_when_many_documents_spell_out_a_token(folder_with, tmp_path, texts, options, levels):
    tokenizer = folder_with(more=["<|im_start|>", "</s>", "[INST]"])
    result = tokbin.build(tmp_path / "out", write_jsonl(tmp_path / "a.jsonl", texts), tokenizer, **options)
    found = [issue for issue in result.issues if issue.code == Code.SPECIAL_SPELT_OUT]
    assert [issue.level for issue in found] == levels
    assert all("--parse-special" in issue.message for issue in found)
