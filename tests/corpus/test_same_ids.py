import pytest
from support import fails, write_jsonl

import tokbin
from tokbin.errors import Code


@pytest.mark.parametrize("keeps_inputs", [True, False])
def test_against_a_source(tmp_path, tiny, texts, cli, edited, keeps_inputs):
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

    other = edited(lambda spec: spec["model"]["merges"].pop(0))
    document = cli("tokenizer", "check", other, "--against", source)
    assert (document["command"], document["exit_code"]) == ("tokenizer check", 3)
    assert document["error"]["code"] == Code.OTHER_IDS


def test_what_does_not_survive_decoding_proves_nothing(tmp_path, edited):
    doubling = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
    lossy = edited(lambda spec: spec.update(normalizer=doubling))
    tokbin.Dataset(tmp_path).write("out", ["a cat"], lossy)
    with fails(tokbin.IntegrityError, Code.OTHER_IDS, "prove nothing"):
        tokbin.check_tokenizer(against=tmp_path / "out")
