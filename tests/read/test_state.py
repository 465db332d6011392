import json
import shutil
from itertools import islice

import pytest
from support import fails

import tokbin
from tests.read.rows import by_source, rows_of
from tokbin import CompatibilityError, Loader, Mixture
from tokbin.errors import Code


def through_json(state):
    return json.loads(json.dumps(state))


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
