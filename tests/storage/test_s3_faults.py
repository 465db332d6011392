"""Builds and reads through a proxy that spoils requests."""

import random

import pytest
from fault_proxy import KINDS, Refusal
from support import documents, expected_ids, fails, make_texts, shard_hashes, upload, write_jsonl

import tokbin
from tokbin import ExecutionError, ResumeError, StorageError
from tokbin.errors import Code
from tokbin.storage import locate, s3_files

COMPLETE = r"^POST .*\?uploadId="
PUT_META = r"^PUT .*/meta\.json"


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    """Between tries, boto3 and smart_open sleep for seconds."""
    for module in ("botocore.endpoint", "smart_open.s3"):
        monkeypatch.setattr(f"{module}.time", type("Clock", (), {"sleep": lambda _: None}))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Its one shard takes two parts: `tiny` has no merges for these letters, so each byte is a token."""
    rng = random.Random(0)
    texts = ["".join(rng.choices("QXZJ", k=9)) * 500 for _ in range(1000)]
    return write_jsonl(tmp_path_factory.mktemp("large") / "large.jsonl", texts)


def test_random_faults_change_no_byte(s3, proxy, data, texts, tiny, tmp_path):
    options = {"unit_size": "16K", "shard_size": "8K"}
    upload(data, f"{s3}/in")
    tokbin.build(f"{s3}/calm", f"{s3}/in", tiny, **options)
    proxy.rate = 0.15
    tokbin.build(f"{s3}/out", f"{s3}/in", tiny, **options)
    assert shard_hashes(f"{s3}/out") == shard_hashes(f"{s3}/calm")
    source = tokbin.read_source(f"{s3}/out")
    assert source[0 : len(source)].tolist() == [token for ids in expected_ids(tiny, texts) for token in ids]
    assert set(proxy.injected) == set(KINDS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_goes_on_from_where_it_broke_off(bucket, proxy, tiny, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(s3_files, "BUFFER_BYTES", 8192)  # holds the head that tells a file's kind
    texts = make_texts(800)
    upload(write_jsonl(tmp_path / "in/a.jsonl", texts).parent, f"{bucket}/in")
    proxy.script("short-body", "^GET .*/a.jsonl", times=1)
    proxy.script(kind, "^GET .*/a.jsonl", times=2)
    tokbin.build(tmp_path / "out", f"{bucket}/in", tiny)
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)
    ranges = [
        seen.headers["Range"] for seen in proxy.seen if seen.line.startswith("GET") and "/a." in seen.line
    ]
    assert [asked.startswith("bytes=0-") for asked in ranges] == [True, False, False, False]


def test_a_refusal_that_breaks_off_is_asked_for_again(bucket, proxy):
    absent = locate(f"{bucket}/absent")
    for read in (absent.read_versioned, lambda: absent.read_range(0, 1), absent.open(1, "v").read):
        proxy.script("reset-in-body", "GET .*absent", times=2)
        with fails(StorageError, Code.MISSING_FILE):
            read()
    proxy.script("reset-in-body", "GET .*absent")
    with fails(StorageError, Code.STORAGE_FAILED):
        absent.read_versioned()


def test_an_input_that_stays_unreadable_is_not_taken_for_bad_data(bucket, proxy, data, tiny, tmp_path):
    upload(data, f"{bucket}/in")
    proxy.script("short-body", r"^GET .*/in/(b\.jsonl\.gz|e\.parquet)")
    for name in ("b.jsonl.gz", "e.parquet"):
        with fails(ExecutionError, Code.UNITS_FAILED, f"cannot use {bucket}/in/{name}"):
            tokbin.build(tmp_path / name, f"{bucket}/in/{name}", tiny)


@pytest.mark.parametrize(
    ("s3", "is_ignored"), [("moto", False), ("moto", True), ("seaweedfs", False)], indirect=["s3"]
)
def test_an_input_replaced_in_mid_read_is_refused(s3, proxy, tiny, tmp_path, is_ignored):
    path = write_jsonl(tmp_path / "a.jsonl", make_texts(100))
    stored = locate(f"{s3}/a.jsonl")
    stored.write(path.read_bytes())

    def replace(request):
        stored.write(path.read_bytes().replace(b"river", b"ocean"))
        if is_ignored:
            del request.headers["If-Match"]

    proxy.script("short-body", "^GET .*/a.jsonl", times=1)
    proxy.script(replace, "^GET .*/a.jsonl", times=1)
    with fails(ResumeError, Code.INPUT_CHANGED, stored):
        tokbin.build(tmp_path / "out", stored, tiny)
    assert not (tmp_path / "out/meta.json").exists()


def test_a_failed_part_leaves_nothing_and_the_same_command_finishes(s3, proxy, large, tiny):
    proxy.script(Refusal(400, "InvalidPart"), "partNumber=2")
    with fails(ExecutionError, Code.UNITS_FAILED, "InvalidPart"):
        tokbin.build(f"{s3}/out", large, tiny)
    assert [entry.name for entry in locate(s3).walk() if entry.name.endswith((".bin", "meta.json"))] == []
    assert locate(s3).discard_pending() == 0
    proxy.rules.clear()
    tokbin.build(f"{s3}/out", large, tiny)
    assert tokbin.read_source(f"{s3}/out").n_docs == 1000


def test_lost_answers_to_an_upload_and_to_publishing_cost_no_work(s3, proxy, large, tiny, tmp_path):
    proxy.script("lost-response", COMPLETE, times=1)
    proxy.script(Refusal(404, "NoSuchUpload"), COMPLETE, times=1)  # not every store forgets it at once
    proxy.script("lost-response", PUT_META, times=1)
    tokbin.build(f"{s3}/out", large, tiny)
    assert proxy.injected == {"lost-response": 2, "NoSuchUpload": 1}
    assert sum(seen.line.endswith(".bin?uploads") for seen in proxy.seen) == 1
    tokbin.build(tmp_path / "out", large, tiny)
    source, local = tokbin.read_source(f"{s3}/out"), tokbin.read_source(tmp_path / "out")
    assert (source[0 : len(source)] == local[0 : len(local)]).all()


def test_an_older_object_is_not_taken_for_an_upload_that_failed(bucket, proxy):
    path = locate(f"{bucket}/big")
    path.write(bytes(9 << 20))
    proxy.script(Refusal(404, "NoSuchUpload"), COMPLETE)
    with fails(StorageError, Code.STORAGE_FAILED, "NoSuchUpload"):
        path.write(b"x" * (9 << 20))


def test_a_swap_tells_its_own_lost_answer_from_a_rival(s3, proxy):
    path = locate(f"{s3}/meta.json")
    proxy.script("lost-response", PUT_META, times=1)
    assert path.swap(b"one", None)
    proxy.script(lambda _: path.write(b"rival") or "reset", PUT_META, times=1)
    assert not path.swap(b"two", path.read_versioned()[1])
    assert path.read() == b"rival"


@pytest.mark.parametrize("refusal", [Refusal(501, "NotImplemented"), Refusal(400, "InvalidArgument"), None])
def test_a_store_without_conditional_writes_publishes(bucket, proxy, data, texts, tiny, refusal):
    def refuse_or_ignore(request):
        had_condition = "If-Match" in request.headers or "If-None-Match" in request.headers
        del request.headers["If-Match"], request.headers["If-None-Match"]
        return refusal if had_condition else None

    proxy.script(refuse_or_ignore, "^PUT ")
    tokbin.build(f"{bucket}/out", data / "a.jsonl", tiny)
    meta = locate(f"{bucket}/out/meta.json")
    _, stale = meta.read_versioned()
    tokbin.build(f"{bucket}/out", data / "b.jsonl.gz", tiny, overwrite=True)
    assert not meta.swap(b"late", stale)
    assert not meta.swap(b"late", None)
    assert tokbin.read_source(f"{bucket}/out").doc(0).tolist() == expected_ids(tiny, texts)[120]
