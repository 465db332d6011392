"""What reading from S3 costs, in rounds, requests and bytes."""

import json
import pickle
import shutil
import threading
from contextlib import contextmanager, suppress

import pytest
from fault_proxy import FaultProxy
from support import make_texts, upload, write_bytes, write_jsonl

import tokbin
from tokbin import Loader, Mixture


@pytest.fixture
def proxy(moto, bucket, monkeypatch):
    with FaultProxy(moto, rate=0) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(scope="module")
def web(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("remote")
    tokbin.build(
        folder / "web", write_jsonl(folder / "a.jsonl", make_texts(1000) * 20), tiny, shard_size="1M"
    )
    return folder / "web"


@contextmanager
def in_one_round(proxy, pattern, count):
    """No such request is answered until all have come."""
    barrier, before = threading.Barrier(count, timeout=20), len(proxy.seen)

    def wait(_):
        with suppress(threading.BrokenBarrierError):
            barrier.wait()

    proxy.script(wait, pattern, count)
    yield
    assert not barrier.broken and len(proxy.seen) - before == count


def cost(proxy, call):
    requests, sent = len(proxy.seen), proxy.sent_bytes
    return call(), len(proxy.seen) - requests, proxy.sent_bytes - sent


def test_a_mixtures_sources_are_opened_and_read_together(tmp_path, tiny, bucket, proxy):
    weights = {f"part{number}": 1 for number in range(8)}
    for seed, name in enumerate(weights):
        tokbin.build(
            tmp_path / "corpus" / name, write_jsonl(tmp_path / "a.jsonl", make_texts(20, seed)), tiny
        )
    upload(tmp_path / "corpus", bucket)
    expected = Loader(Mixture(tmp_path / "corpus", weights), 32, 8).batch(3)
    shutil.rmtree(tmp_path / "corpus")

    with in_one_round(proxy, "meta.json", 8):
        mixture = Mixture(bucket, weights)
    with in_one_round(proxy, "meta.json", 8):
        assert pickle.loads(pickle.dumps(mixture)).sources[7].name == "part7"
    with in_one_round(proxy, "meta.json", 8):
        loader = pickle.loads(pickle.dumps(Loader(mixture, 32, 8)))
    with in_one_round(proxy, r"\.bin", 8):
        batch = loader.batch(3)
    with in_one_round(proxy, r"\.ends", 8):
        assert batch.max_seqlen
    assert (batch.tokens == expected.tokens).all()
    first = Mixture(bucket, {"part0": 1})
    with in_one_round(proxy, "meta.json", 7):
        Loader(first, 32, 8, schedule={5: weights})


@pytest.mark.parametrize(("rank", "world_size", "steps"), [(0, 1, 20), (1, 4, 12), (5, 64, 12)])
def test_blocks_bound_the_bytes_and_the_requests_for_boundaries(web, bucket, proxy, rank, world_size, steps):
    def read(path, boundaries):
        options = {"rank": rank, "world_size": world_size, "total_steps": steps, "shuffle_block": 64}
        loader = Loader(tokbin.read_source(path), 64, 8 * world_size, **options)
        return [(batch.tokens.tolist(), boundaries and batch.cu_seqlens.tolist()) for batch in loader]

    address = upload(web, f"{bucket}/web")
    _, requests, sent = cost(proxy, lambda: read(address, False))
    assert sent - (web / "meta.json").stat().st_size <= 2 * steps * 8 * 65 * 2
    batches, with_boundaries, _ = cost(proxy, lambda: read(address, True))
    assert with_boundaries <= 1.25 * requests
    assert batches == read(web, True)


def test_the_cache_of_ends_is_bounded(web, bucket, proxy, monkeypatch):
    address, near = upload(web, f"{bucket}/web"), tokbin.read_source(web)
    for most_blocks, requests_again in [(100, 0), (2, 1)]:
        monkeypatch.setattr("tokbin.read.files.MOST_BLOCKS", most_blocks)
        far = tokbin.read_source(address)
        assert far.docs_in(0, len(far))[1].tolist() == near.docs_in(0, len(near))[1].tolist()
        assert cost(proxy, lambda far=far: far.docs_in(0, 10))[1] == requests_again


def test_a_rows_origins_take_a_few_requests(tmp_path, tiny, bucket, proxy):
    records = ({"text": "a"} | ({"id": f"é{n}"} if n % 7 else {}) for n in range(2000))
    path = write_bytes(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)).encode())
    tokbin.build(tmp_path / "notes", path, tiny, id_field="id")
    loader = Loader(tokbin.read_source(upload(tmp_path / "notes", f"{bucket}/notes")), 256, 1, shuffle=False)
    for step in (0, 3):
        origins, requests, _ = cost(proxy, lambda step=step: loader.origins(step, 0))
        assert requests <= 6
        assert [(each.document, each.id, each.line) for each in origins] == [
            (n, f"é{n}" if n % 7 else f"a.jsonl:{n}", n + 1) for n in range(128 * step, 128 * step + 129)
        ]
