import json
from pathlib import Path

import pytest
from support import expected_ids, fails, write_jsonl

import tokbin
from tokbin.errors import Code


def edited(path, tiny, change):
    spec = json.loads(Path(tiny).read_bytes())
    change(spec)
    path.write_text(json.dumps(spec))
    return path


def traps(report):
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
def test_traps(tmp_path, tiny, change, words):
    assert words not in traps(tokbin.check_tokenizer(tiny))
    assert words in traps(tokbin.check_tokenizer(edited(tmp_path / "t.json", tiny, change)))


@pytest.mark.parametrize("keeps_inputs", [True, False])
def test_against_a_source(tmp_path, tiny, texts, cli, keeps_inputs):
    path, source = write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "out"
    tokbin.build(
        source, path, tiny, unit_size="8K", shard_size="4K", valid=0.2, bos=True, bos_token="<|endoftext|>"
    )
    tokbin.build(source, write_jsonl(tmp_path / "b.jsonl", ["one more"]), append=True)
    if not keeps_inputs:
        path.unlink()
    same = tokbin.check_tokenizer(against=source).against
    assert same.is_same_file and same.n_documents > 20
    assert (same.n_from_inputs == same.n_documents) == keeps_inputs

    other = edited(tmp_path / "t.json", tiny, lambda spec: spec["model"]["merges"].pop(0))
    document = cli("tokenizer", "check", other, "--against", source)
    assert (document["command"], document["exit_code"]) == ("tokenizer check", 3)
    assert document["error"]["code"] == Code.OTHER_IDS


def test_what_does_not_survive_decoding_proves_nothing(tmp_path, tiny):
    doubling = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
    lossy = edited(tmp_path / "t.json", tiny, lambda spec: spec.update(normalizer=doubling))
    tokbin.Dataset(tmp_path).write("out", ["a cat"], lossy)
    with fails(tokbin.IntegrityError, Code.OTHER_IDS, "prove nothing"):
        tokbin.check_tokenizer(against=tmp_path / "out")
