import gzip
import json
import random

import pytest
from support import documents, expected_ids, fails, make_texts, shard_hashes, upload, write_bytes, write_jsonl

import tokbin
from tokbin import ConfigError, DataError, FormatError, TokbinError
from tokbin.errors import Code
from tokbin.format.plan import InputFile
from tokbin.format.settings import Settings
from tokbin.inputs import reader
from tokbin.inputs.units import plan_units, unit_size_for
from tokbin.write.parallel import BYTES_BEFORE_SHARING

SMALL = {"unit_size": "8K", "shard_size": "4K"}


@pytest.mark.parametrize("seed", range(8))
def test_documents_are_exact_and_in_order_however_they_are_cut(tmp_path, data, texts, tiny, seed):
    rng = random.Random(seed)
    sizes = {"unit_size": rng.choice([900, 5000, 10**6]), "shard_size": rng.choice([1000, 3000, 10**6])}
    stats = tokbin.build(tmp_path / "out", data, tiny, **sizes).stats
    expected = expected_ids(tiny, texts)
    assert documents(tmp_path / "out") == expected
    assert (stats.n_docs, stats.n_items) == (len(texts), sum(map(len, expected)))
    assert stats.n_text_bytes == sum(len(text.encode()) for text in texts)


def test_a_shard_closes_at_the_first_document_end_past_its_size(tmp_path, tiny):
    path = write_jsonl(tmp_path / "a.jsonl", ["a", "b", "\0" * 9, "c", "d", "e"])  # a token a byte, and EOS
    result = tokbin.build(tmp_path / "out", path, tiny, shard_size=8)
    sizes = [file.stat().st_size for file in sorted((tmp_path / "out" / result.build).glob("*.bin"))]
    assert sizes == [8, 20, 8, 4]


def test_big_files_are_split_and_small_ones_grouped():
    sizes = {"a.jsonl": 4, "b.jsonl": 6, "c.jsonl": 1, "d.parquet": 24, "e.jsonl.gz": 50, "f.jsonl": 0}
    files = [InputFile(0, name, size, "") for name, size in sizes.items()]
    expected = [
        (0, 2, 0, 10),
        (2, 1, 0, 1),
        (3, 1, 0, 8),
        (3, 1, 8, 16),
        (3, 1, 16, 24),
        (4, 1, 0, 50),
        (5, 1, 0, 0),
    ]
    assert plan_units(files, 10, Settings()) == expected
    assert [unit_size_for(total) >> 20 for total in (0, 128 << 30, 100 << 40)] == [32, 128, 1024]


def assert_unpublished(path):
    with pytest.raises(FormatError):
        tokbin.read_source(path)


@pytest.mark.parametrize("name", ["b.jsonl.gz", "c/d.jsonl.zst"])
def test_a_truncated_file_publishes_nothing(tmp_path, data, tiny, name):
    (data / name).write_bytes((data / name).read_bytes()[:-20])
    with fails(DataError, Code.TRUNCATED_INPUT, name):
        tokbin.build(tmp_path / "out", data, tiny, **SMALL)
    assert_unpublished(tmp_path / "out")


@pytest.mark.parametrize(("count", "unit_size"), [(1, None), (100, 2000), (20_000, 100_000)])
def test_a_wrong_field_lists_the_fields_and_does_not_block_the_mended_command(
    tmp_path, tiny, count, unit_size
):
    path = write_jsonl(tmp_path / "a.jsonl", make_texts(count, longest=5))
    with pytest.raises(DataError, match=r"(?s)no field 'body'; its fields are 'id', 'text'.*--field"):
        tokbin.build(tmp_path / "out", path, tiny, field="body", unit_size=unit_size)
    assert_unpublished(tmp_path / "out")
    assert tokbin.build(tmp_path / "out", path, tiny, unit_size=unit_size).stats.n_docs == count


@pytest.mark.parametrize("content", [b"", b"\n\n", b'{"text": ""}\n{"text": null}\n'])
def test_zero_documents_is_an_error(tmp_path, tiny, content):
    with fails(DataError, Code.NO_DOCUMENTS):
        tokbin.build(tmp_path / "out", write_bytes(tmp_path / "a.jsonl", content), tiny)
    assert_unpublished(tmp_path / "out")


@pytest.fixture
def flawed(tmp_path):
    """2,000 lines, of which 30 are broken from line 1,501 on, and 100 are empty."""
    lines = (
        [b'{"text": "fine"}'] * 1400
        + [b'{"text": ""}'] * 100
        + [b"broken"] * 30
        + [b'{"text": "fine"}'] * 470
    )
    return write_bytes(tmp_path / "a.jsonl", b"\n".join(lines))


@pytest.mark.parametrize("max_skipped", [0, 0.01])
def test_too_many_bad_records_name_the_true_line(tmp_path, tiny, flawed, max_skipped):
    with fails(DataError, Code.TOO_MANY_SKIPPED, "a.jsonl, line 1501:"):
        tokbin.build(tmp_path / "out", flawed, tiny, unit_size=3000, max_skipped=max_skipped)
    assert_unpublished(tmp_path / "out")


def test_every_record_is_written_or_counted_and_logged(tmp_path, tiny, flawed):
    result = tokbin.build(tmp_path / "out", flawed, tiny, max_skipped=0.02)
    stats = result.stats
    assert (stats.n_input, stats.n_docs, stats.n_empty, stats.n_skipped) == (2000, 1870, 100, 30)
    assert result.status == "complete_with_issues"
    [log] = (tmp_path / "out").rglob("*.skipped.jsonl")
    logged = [(entry["place"], entry["reason"]) for entry in map(json.loads, log.open())]
    assert logged == [(1400, "empty"), *((place, "bad-json") for place in range(1500, 1530))]


def test_strict_fails_before_publishing(tmp_path, tiny, flawed):
    with fails(TokbinError, Code.STRICT, "line 1501"):
        tokbin.build(tmp_path / "out", flawed, tiny, max_skipped=0.02, strict=True)
    assert_unpublished(tmp_path / "out")


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"executor": "fibres"},
        {"engine": "fast"},
        {"shard_size": "big"},
        {"unit_size": -1},
        {"split": "../x"},
        {"max_skipped": float("nan")},
        {"shardsize": 1},
        {"bos": "yes"},
        {"format": "pdf"},
        {"bos_token": "<s>"},
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(tmp_path, data, tiny, options):
    with fails(ConfigError, Code.BAD_ARGUMENT):
        tokbin.build(tmp_path / "out", data, tiny, **options)
    assert not (tmp_path / "out").exists()


def test_a_bad_start_does_not_stop_a_build_that_is_within_the_limit(tmp_path, tiny):
    write_bytes(
        tmp_path / "in/a.jsonl", b"broken\n" * 1200 + (b'{"text": "%s"}\n' % (b"long " * 50_000)) * 10
    )
    write_bytes(tmp_path / "in/b.jsonl", b'{"text": "a"}\n' * 150_000)
    assert (
        tokbin.build(tmp_path / "out", tmp_path / "in", tiny, workers=1, unit_size="3M").stats.n_skipped
        == 1200
    )


def test_a_build_far_past_the_limit_stops_early(tmp_path, tiny):
    path = write_bytes(tmp_path / "a.jsonl", b'broken\n{"text": "a"}\n' * 200_000)
    with fails(DataError, Code.TOO_MANY_SKIPPED, "line 1:"):
        tokbin.build(tmp_path / "out", path, tiny, workers=1, unit_size=path.stat().st_size // 20)
    assert len(list(tmp_path.glob("out/*/*-00.json"))) < 10


# These come last: once Ray runs in this process, every build would go to it, and take far longer.
@pytest.mark.parametrize("engine", ["native", "tokenizers"])
def test_an_actor_reads_a_special_string_as_text(tmp_path, tiny, local_ray, engine):
    path = write_jsonl(tmp_path / "a.jsonl", ["a<|endoftext|>b"])
    result = tokbin.build(tmp_path / "out", path, tiny, engine=engine, executor="ray", workers=1)
    [ids] = documents(tmp_path / "out")
    assert result.executor == "ray" and result.engine.startswith(engine)
    assert [ids] == expected_ids(tiny, ["a<|endoftext|>b"]) and ids.index(0) == len(ids) - 1


def test_shards_do_not_depend_on_how_the_build_ran(tmp_path, data, tiny, bucket, local_ray, monkeypatch):
    write_bytes(data / "f.jsonl", b'{"text": "a"}\nbroken\n\n{"text": ""}\n{"text": "b c d e f"}\n' * 150)
    upload(data, f"{bucket}/raw")
    runs = [
        (tmp_path / "one", data, "threads", 1),
        (tmp_path / "two", data, "threads", 2),
        (tmp_path / "ray-one", data, "ray", 1),
        (f"{bucket}/threads", data, "threads", 2),
        (f"{bucket}/ray", f"{bucket}/raw/", "ray", 2),
    ]
    hashes = []
    for target, inputs, executor, workers in runs:
        result = tokbin.build(
            target, inputs, tiny, executor=executor, workers=workers, max_skipped=0.5, **SMALL
        )
        assert result.executor == executor
        hashes.append(shard_hashes(target))
        monkeypatch.setattr(reader, "BATCH_BYTES", 100 * len(hashes))
    assert len(hashes[0]) > 30
    assert all(other == hashes[0] for other in hashes[1:])


def test_an_actor_takes_the_idle_cpu_for_a_large_compressed_file(tmp_path, tiny, local_ray, monkeypatch):
    from tokbin.jobs.ray_executor import RayExecutor

    lines = write_jsonl(tmp_path / "a.jsonl", make_texts(4000)).read_bytes()
    path = tmp_path / "b.jsonl.gz"
    path.write_bytes(gzip.compress(lines, 1) * (2 * BYTES_BEFORE_SHARING // len(lines)))
    real, given, events = RayExecutor.share_cpus, set(), []

    def share_cpus(self, shares):
        real(self, shares)
        given.update(self._cpus.values())

    monkeypatch.setattr(RayExecutor, "share_cpus", share_cpus)
    tokbin.build(tmp_path / "ray", path, tiny, executor="ray", observer=events.append)
    tokbin.build(tmp_path / "one", path, tiny, executor="threads", workers=1)
    assert 2 in given and shard_hashes(tmp_path / "ray") == shard_hashes(tmp_path / "one")
    assert any(0 < each.done_bytes < each.total_bytes for each in events if isinstance(each, tokbin.Progress))
