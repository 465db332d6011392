"""The retry mechanism and the ranged reader, with no store behind them."""

import pickle
import random
import uuid

import pytest
from support import fails

from tokbin import ConfigError, StorageError
from tokbin.errors import Code
from tokbin.storage import concurrently, ranged
from tokbin.storage.retry import Retry, Transient


def failing(times, wait=None):
    tries = []

    def call():
        tries.append(None)
        if len(tries) <= times:
            raise Transient(StorageError(Code.STORAGE_FAILED, "cannot use it", "it is down", "wait"), wait)
        return len(tries)

    return call


@pytest.fixture
def name():
    return uuid.uuid4().hex


def test_many_threads_wait_and_one_of_them_says_so(name, caplog):
    assert concurrently(Retry(name, 30), [failing(3) for _ in range(32)]) == [4] * 32
    # A thread of an earlier test may still be waiting for its own store.
    assert [message.split()[0] for message in caplog.messages if name in message] == ["waiting", name]


def test_once_the_deadline_has_passed_the_next_call_does_not_wait_again(name):
    for call in (failing(1000), failing(1)):
        with fails(StorageError, Code.STORAGE_FAILED, "it is down", "TOKBIN_RETRY_SECONDS is 0.2"):
            Retry(name, 0.2)(call)


def test_a_named_wait_is_obeyed_unless_it_outlasts_the_deadline(name):
    assert Retry(name, 30)(failing(1, wait=0.1)) == 2
    with fails(StorageError, Code.STORAGE_FAILED):
        Retry(name, 30)(failing(1, wait=31))


def test_the_deadline_is_read_once_and_travels(name, monkeypatch):
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "7")
    pickled = pickle.dumps(Retry(name))
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "soon")
    assert pickle.loads(pickled).seconds == 7
    with fails(ConfigError, Code.BAD_ARGUMENT, "TOKBIN_RETRY_SECONDS", "soon"):
        Retry(name)


@pytest.mark.parametrize("seed", range(6))
def test_any_reads_of_a_ranged_file_give_its_bytes(name, monkeypatch, seed):
    for constant in ("CHUNK", "GLANCE", "GAP", "STREAM", "SPAN"):
        monkeypatch.setattr(ranged, f"{constant}_BYTES", getattr(ranged, f"{constant}_BYTES") >> 10)
    monkeypatch.setattr("tokbin.storage.retry.FIRST_PAUSE_SECONDS", 0)
    rng = random.Random(seed)
    data = rng.randbytes(300_000)

    def fetch(start, stop):
        assert 0 <= start < stop <= len(data)
        for at in range(start, stop, 1000):
            if rng.random() < 0.02:
                return
            yield data[at : min(at + 1000, stop)]

    with ranged.open_ranged("a file", len(data), fetch, Retry(name, 30)) as file:
        if seed % 2:
            starts = rng.sample(range(len(data)), 12)
            ranged.expect(file, [(start, start + rng.choice([10, 5000, 50_000])) for start in starts])
        for _ in range(100):
            at = file.seek(rng.choice([file.tell(), rng.randrange(len(data))]))
            count = rng.choice([1, 3000, 40_000])
            assert file.read(count) == data[at : at + count]
