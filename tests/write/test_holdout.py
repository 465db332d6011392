from support import (
    both_splits,
    expected_ids,
    parted,
    shard_hashes,
    stop_partway,
    write_jsonl,
)

import tokbin
from tokbin.errors import Code
from tokbin.inputs import reader


def test_a_holdout_goes_by_content_and_survives_a_resume(tmp_path, texts, tiny, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", texts * 2)
    options = {"valid": 0.2, "id_field": "id", "unit_size": "16K", "shard_size": "3K"}
    tokbin.build(tmp_path / "whole", path, tiny, **options)
    monkeypatch.setattr(reader, "BATCH_BYTES", 700)
    stop_partway(tmp_path / "out", path, tiny, **options)
    tokbin.build(tmp_path / "out", resume=True)
    assert shard_hashes(tmp_path / "out") == shard_hashes(tmp_path / "whole")
    train, valid = parted(texts * 2, 0.2)
    assert 80 < len(valid) < 160
    assert both_splits(tmp_path / "out") == (expected_ids(tiny, train), expected_ids(tiny, valid))
    source = tokbin.read_source(tmp_path / "out", "valid")
    for i, text in enumerate(valid):
        assert (texts * 2)[int(source.id_of_doc(i))] == text and source.origin(i).line == int(
            source.id_of_doc(i)
        ) + 1


def test_an_empty_holdout_and_a_stale_one_are_warned_of(tmp_path, data, tiny):
    def warnings(**options):
        return [
            issue.code
            for issue in tokbin.build(tmp_path / "out", data, tiny, **options).issues
            if issue.level == "warning"
        ]

    assert warnings(valid=1e-9) == warnings(overwrite=True) == [Code.HOLDOUT]
