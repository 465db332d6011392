import pytest
from support import expected_ids, write_jsonl

import tokbin
from tokbin.errors import Code


def problems(report):
    return " | ".join(issue.message for issue in report.issues if issue.code == Code.TOKENIZER_TRAP)


def test_bytes_a_token_on_the_users_text(tmp_path, tiny, texts, cli):
    result = cli("tokenizer", "check", tiny, "--from", write_jsonl(tmp_path / "a.jsonl", texts))["result"]
    n_bytes, n_tokens = len("".join(texts).encode()), sum(map(len, expected_ids(tiny, texts, eos=None)))
    assert (result["sampled_bytes"], result["bytes_per_token"]) == (n_bytes, n_bytes / n_tokens)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda spec: spec.update(truncation={"max_length": 9, "strategy": "OnlyFirst", "stride": 0}),
            "at 9 tokens",
        ),
        (lambda spec: spec["model"]["vocab"].update(far=70_000), "needs 70,001 rows"),
        (lambda spec: spec.update(normalizer={"type": "Lowercase"}), "becomes 'the quick"),
        (
            lambda spec: spec["added_tokens"].append(
                spec["added_tokens"][0] | {"content": "<x>", "id": 9999}
            ),
            "9,999",
        ),
    ],
)
def test_problems(tiny, edited, change, words):
    assert words not in problems(tokbin.check_tokenizer(tiny))
    assert words in problems(tokbin.check_tokenizer(edited(change)))
