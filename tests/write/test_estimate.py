import pytest
from support import (
    make_texts,
    write_jsonl,
)

import tokbin


def test_a_dry_run_writes_nothing_and_comes_close(tmp_path, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", make_texts(5000))
    estimate = tokbin.build(tmp_path / "out", path, tiny, unit_size="20K", dry_run=True)
    assert not (tmp_path / "out").exists()
    stats = tokbin.build(tmp_path / "out", path, tiny, unit_size="20K").stats
    assert (estimate.n_files, estimate.n_units) == (1, stats.n_shards)
    assert (estimate.estimated_tokens, estimate.estimated_docs) == pytest.approx(
        (stats.n_items, 5000), rel=0.1
    )
