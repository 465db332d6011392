import json
import shutil
from collections import defaultdict
from itertools import islice

import numpy as np
import pytest
from support import documents, expected_ids, fails, upload, write_bytes, write_jsonl

import tokbin
from tokbin import CompatibilityError, ConfigError, Loader, Mixture, OutOfRangeError
from tokbin.errors import Code
from tokbin.read import ends


def rows_of(batches):
    return [
        (name, int(start))
        for batch in batches
        for name, start in zip(batch.sources, batch.starts, strict=True)
    ]


def by_source(rows):
    starts = defaultdict(list)
    for name, start in rows:
        starts[name].append(start)
    return starts


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("options", [{}, {"shuffle_block": 4}, {"shuffle": False}])
def test_every_window_comes_once_an_epoch(mix, options):
    batches = list(Loader(mix, 64, 8, total_steps=300, **options))
    flat = {name: source[:] for name, source in zip(mix.names, mix.sources, strict=True)}
    for batch in batches:
        assert batch.tokens.tolist() == [
            flat[name][start : start + 65].tolist() for name, start in rows_of([batch])
        ]
        assert (batch.inputs[:, 1:] == batch.targets[:, :-1]).all() and batch.inputs.shape == (8, 64)
    for name, starts in by_source(rows_of(batches)).items():
        windows = list(range(0, len(flat[name]) - 64, 64))
        first, second = starts[: len(windows)], starts[len(windows) : 2 * len(windows)]
        assert sorted(first) == sorted(second) == windows
        assert (first == second == windows) == ("shuffle" in options) == (first == second)


def test_the_global_batch_is_the_same_at_any_world_size_and_in_any_order_of_steps(mix, monkeypatch):
    whole = [batch.tokens for batch in Loader(mix, 32, 12, seed=3, total_steps=40)]
    assert not (Loader(mix, 32, 12, seed=4).batch(0).tokens == whole[0]).all()
    for world_size in (2, 3, 12):
        monkeypatch.setenv("WORLD_SIZE", str(world_size))
        ranks = []
        for rank in range(world_size):
            monkeypatch.setenv("RANK", str(rank))
            ranks.append(Loader(mix, 32, 12, seed=3))
        for step in (39, 0, 3, 6, 9, 12, 12, 13, 5):
            assert (np.concatenate([rank.batch(step).tokens for rank in ranks]) == whole[step]).all()


def test_resume_counts_what_was_consumed(corpus):
    mix = Mixture.from_config(corpus, mmap=False)  # which reads ahead
    loader = Loader(mix, 32, 8, rank=1, world_size=4)
    list(islice(loader, 21))
    state = through_json(loader.state_dict())
    assert state["step"] == 21 and len(json.dumps(state)) < 600
    resumed = Loader(Mixture(corpus, {"code": 1, "web": 3}), 32, 8, total_steps=40)
    resumed.load_state_dict(state)
    assert rows_of(resumed) == rows_of(Loader(mix, 32, 8, total_steps=40))[21 * 8 :]
    assert resumed.state_dict()["phases"] == state["phases"]


def test_each_source_carries_on_through_any_change(corpus):
    runs = [
        ({"web": 3, "code": 1}, 8, {10: {"web": 1, "books": 1}, 90: {"web": 1}}),
        ({"code": 1, "books": 5}, 6, {}),
        ({"web": 1, "code": 1, "books": 1}, 10, {50: {"code": 1}}),
    ]
    rows, state = [], None
    for number, (weights, batch_size, schedule) in enumerate(runs, 1):
        loader = Loader(Mixture(corpus, weights), 32, batch_size, schedule=schedule, total_steps=20 * number)
        if state:
            loader.load_state_dict(state)
        rows.append(rows_of(loader))
        state = through_json(loader.state_dict())
    counts = [{name: len(starts) for name, starts in by_source(part).items()} for part in rows]
    assert counts[:2] == [{"web": 100, "code": 20, "books": 40}, {"code": 20, "books": 100}]
    assert counts[2] == pytest.approx({"web": 33, "code": 133, "books": 33}, abs=1)
    for name, starts in by_source(sum(rows, [])).items():  # noqa: RUF017
        alone = Loader(Mixture(corpus, {name: 1}), 32, len(starts)).batch(0)
        assert starts == alone.starts.tolist()
    assert rows_of([loader.batch(5)]) == rows[0][40:48]


@pytest.mark.parametrize(("first", "last"), [(0.1, 0.5), (1e-5, 1e-3), (0, 0.01)])
def test_weights_hold_on_every_prefix_of_a_dense_schedule(mix, first, last):
    shares = np.linspace(first, last, 600)
    schedule = {
        step: {"web": 0.7 * (1 - x), "books": 0.3 * (1 - x), "code": x} for step, x in enumerate(shares)
    }
    drawn = [batch.sources.count("code") for batch in Loader(mix, 8, 32, schedule=schedule, total_steps=600)]
    assert np.abs(np.cumsum(drawn) - 32 * shares.cumsum()).max() < 2


def test_max_epochs_is_judged_on_the_resumed_run(corpus):
    def make(weights, steps, state):
        return Loader(Mixture(corpus, weights), 32, 2, total_steps=steps, max_epochs=1, state=state)

    state = make({"web": 1}, 150, None).state_dict(150)
    assert len(list(make({"web": 1, "books": 1}, 160, state))) == 10
    worn_out = Loader(Mixture(corpus, {"web": 1, "books": 99}), 32, 2).state_dict(1000)
    assert len(list(make({"web": 1}, 1010, worn_out))) == 10


def test_a_state_follows_the_data_and_not_its_folder(corpus, tmp_path):
    loader = Loader(tokbin.read_source(corpus / "web"), 32, 4)
    moved = shutil.copytree(corpus / "web", tmp_path / "renamed")
    assert (Loader(tokbin.read_source(moved), 32, 4).batch(9).tokens == loader.batch(9).tokens).all()
    resumed = Loader(Mixture(tmp_path, {"renamed": 1}), 32, 4)
    resumed.load_state_dict(loader.state_dict())
    assert (next(iter(resumed)).tokens == loader.batch(10).tokens).all()


def test_a_state_refuses_other_data_and_settings_by_name(corpus, mix, tmp_path):
    state = Loader(mix, 32, 8).state_dict(5)
    for name, other in {"web": "web", "code": "books"}.items():
        shutil.copytree(corpus / other, tmp_path / name)
    cases = [
        (Loader(mix, 64, 8), state, "block_size=32"),
        (Loader(mix, 32, 8, seed=1), state, "seed=0"),
        (Loader(mix, 32, 8, shuffle_block=2), state, "shuffle_block=1"),
        (Loader(Mixture(tmp_path, {"web": 3, "code": 1}), 32, 8), state, "'code' holds other data"),
        (Loader(Mixture(corpus, {"books": 1}), 32, 8), state, "other data: 'books'"),
        (Loader(mix, 32, 8), {"step": 5}, "state_dict"),
        (Loader(mix, 32, 8), state | {"step": -1}, "state_dict"),
    ]
    for loader, saved, named in cases:
        with fails(CompatibilityError, Code.OTHER_DATA, named):
            loader.load_state_dict(saved)


def test_epochs(mix):
    loader = Loader(mix, 32, 8)
    n_windows = {name: (len(source) - 1) // 32 for name, source in zip(mix.names, mix.sources, strict=True)}
    assert loader.epochs(32 * 4000) == {"web": 3000 / n_windows["web"], "code": 1000 / n_windows["code"]}
    steps = loader.steps_for(epochs=1)
    assert steps == n_windows["web"] // 6
    rows = rows_of(Loader(mix, 32, 8, max_epochs=1, total_steps=steps))
    assert len(set(rows)) == len(rows) == 8 * steps
    with fails(OutOfRangeError, Code.TOO_MANY_EPOCHS, "'web'", f"allows {steps} steps"):
        Loader(mix, 32, 8, max_epochs=1, total_steps=steps + 1)
    with fails(OutOfRangeError, Code.TOO_MANY_EPOCHS):
        list(Loader(mix, 32, 8, max_epochs=1))


@pytest.mark.parametrize("page", [2, 4096])
@pytest.mark.parametrize("block_size", [5, 64, 3000])
def test_boundaries_come_from_the_stored_ends(tmp_path, data, texts, tiny, monkeypatch, page, block_size):
    monkeypatch.setattr(ends, "PAGE", page)
    tokbin.build(tmp_path / "out", data, tiny, eos=False, shard_size="5K")
    firsts = set(np.cumsum([0, *map(len, documents(tmp_path / "out"))]).tolist())
    for batch in Loader(tokbin.read_source(tmp_path / "out"), block_size, 4, total_steps=10):
        assert not batch.has_boundaries
        expected = []
        for start in batch.starts.tolist():
            for offset in range(block_size):
                expected.append(0 if offset == 0 or start + offset in firsts else expected[-1] + 1)
        assert batch.positions.shape == batch.inputs.shape and batch.positions.ravel().tolist() == expected
        assert batch.cu_seqlens.tolist() == [*np.flatnonzero(np.array(expected) == 0), 4 * block_size]
        assert (batch.cu_seqlens.dtype, batch.max_seqlen) == (np.int32, max(expected) + 1)


def test_each_row_leads_back_to_its_files_and_lines(tmp_path, texts, tiny):
    lines = [
        line
        for text in texts
        for line in (json.dumps({"text": text}), *["", "broken"] * (len(text) % 9 == 0))
    ]
    write_bytes(tmp_path / "in/a.jsonl", "\n".join(lines).encode())
    for name in ("b.jsonl.gz", "sub/c.jsonl"):
        write_jsonl(tmp_path / "in" / name, texts[:3])
    tokbin.build(tmp_path / "web", tmp_path / "in", tiny, unit_size="4K", shard_size="2K")
    source = tokbin.read_source(tmp_path / "web")
    assert [source.id_of_doc(i) for i in (-4, -3)] == ["b.jsonl.gz:2", "sub/c.jsonl:0"]
    for i, ids in enumerate(documents(tmp_path / "web")[:300]):
        origin = source.origin(i)
        assert origin.file == str(tmp_path / "in/a.jsonl")
        assert expected_ids(tiny, [json.loads(lines[origin.line - 1])["text"]]) == [ids]

    loader = Loader(source, 200, 4, rank=1, world_size=2)
    batch, origins = loader.batch(7), loader.origins(7, row=3)
    assert origins == batch.origins(1) and len(origins) == (batch.inputs[1] == 0).sum() + 1
    assert (
        batch.tokens[1].tobytes() in np.concatenate([source.doc(each.document) for each in origins]).tobytes()
    )


def test_s3_gives_the_same_batches_and_blocks_make_reads_large(corpus, mix, bucket):
    remote = Mixture.from_config(upload(corpus, f"{bucket}/corpus"))
    assert remote.sources[0].doc(7).tolist() == mix.sources[0].doc(7).tolist()
    requests = []
    tokbin.storage.locate(bucket).store.client.meta.events.register(
        "before-call.s3.GetObject", lambda params, **_: requests.append(params["url_path"])
    )
    options = {"total_steps": 100, "shuffle_block": 8}
    for near, far in zip(Loader(mix, 32, 8, **options), Loader(remote, 32, 8, **options), strict=True):
        assert (near.tokens == far.tokens).all()
    assert len(requests) < 800 / 5
    assert far.cu_seqlens.tolist() == near.cu_seqlens.tolist()


def test_reading_ahead_is_bounded_and_reports_damage_at_its_own_step(corpus, tmp_path, monkeypatch):
    source = tokbin.read_source(shutil.copytree(corpus / "web", tmp_path / "web"), mmap=False)
    (lost := sorted(tmp_path.glob("web/*/*.bin"))[-1]).unlink()
    whole, read = source.stream.rows, []
    monkeypatch.setattr(
        source.stream, "rows", lambda starts, n: (read.append(len(starts)), whole(starts, n))[1]
    )
    loader = Loader(source, 32, 1, shuffle=False, prefetch_bytes=66 * 3 * 50)
    with fails(tokbin.IntegrityError, Code.DAMAGED_FILE, lost):
        list(loader)
    assert max(read) == 50
    assert loader.step == (source.stream.starts[source.stream.file_of(len(source) - 1)] - 1) // 32


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 6, "world_size": 4, "rank": 0},
        {"rank": 2, "world_size": 2},
        {"world_size": 2},
        {"block_size": 0},
        {"block_size": 10**9},
        {"batch_size": 2.0},
        {"max_epochs": 0},
        {"shuffle_block": 2**60},
        {"schedule": [(1, {"web": 1})]},
        {"schedule": {-1: {"web": 1}}},
        {"schedule": {5: {"wbe": 1}}},
        {"schedule": {5: {"web": -1}}},
    ],
)
def test_bad_arguments(mix, options):
    with pytest.raises(ConfigError):
        Loader(mix, **{"block_size": 32, "batch_size": 8} | options)
