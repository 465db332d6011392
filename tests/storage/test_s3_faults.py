"""Builds and reads through a proxy that spoils requests."""

import random
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fault_proxy import KINDS, Refusal
from support import documents, expected_ids, fails, make_texts, shard_hashes, upload, wait_until, write_jsonl

import tokbin
from tokbin import ExecutionError, ResumeError, StorageError
from tokbin.errors import Code
from tokbin.storage import locate, ranged, retry, s3_client, s3_upload

COMPLETE = r"^POST .*\?uploadId="
PUT_META = r"^PUT .*/meta\.json"


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_PAUSE_SECONDS", 0.002)
    monkeypatch.setattr(s3_upload, "_wants_md5", set())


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
def test_a_read_goes_on_from_where_it_broke_off(bucket, proxy, tiny, tmp_path, kind):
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


def test_a_refusal_that_breaks_off_is_asked_for_again(bucket, proxy, monkeypatch):
    absent = locate(f"{bucket}/absent")
    for read in (absent.read_versioned, lambda: absent.read_range(0, 1), absent.open(1, "v").read):
        proxy.script("reset-in-body", "GET .*absent", times=2)
        with fails(StorageError, Code.MISSING_FILE):
            read()
    proxy.script("reset-in-body", "GET .*absent")
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "0.1")
    with fails(StorageError, Code.STORAGE_FAILED):
        locate(str(absent)).read_versioned()


def test_an_input_that_stays_unreadable_is_not_taken_for_bad_data(
    bucket, proxy, data, tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "0.1")
    upload(data, f"{bucket}/in")
    proxy.script("short-body", r"^GET .*/in/(b\.jsonl\.gz|e\.parquet)")
    for name in ("b.jsonl.gz", "e.parquet"):
        with fails(StorageError, Code.STORAGE_FAILED, f"cannot use {bucket}/in/{name}"):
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


@pytest.mark.parametrize("fault", ["5xx", "reset", "silence"])
def test_a_build_and_a_loader_outlive_an_outage(bucket, proxy, data, tiny, monkeypatch, caplog, fault):
    monkeypatch.setattr(s3_client, "SILENCE_SECONDS", 0.7)
    monkeypatch.setattr(retry, "BLIP_SECONDS", 0.1)
    monkeypatch.setattr(retry, "SILENT_SECONDS", 0.1)

    def outage_at(pattern):
        proxy.script(lambda _: proxy.script(fault, seconds=1.5) or fault, pattern, times=1)

    def batches(name):
        loader = tokbin.Loader(tokbin.read_source(f"{bucket}/{name}"), 16, 4, total_steps=3)
        return [batch.tokens.tolist() for batch in loader]

    inputs = upload(data, f"{bucket}/in")
    outage_at(r"^PUT .*\.bin")
    result = tokbin.build(f"{bucket}/out", inputs, tiny, stall_seconds=1)
    assert Code.UNIT_RETRIED not in [issue.code for issue in result.issues]
    assert sum(message.startswith(f"waiting for S3 at {proxy.url}") for message in caplog.messages) == 1
    tokbin.build(f"{bucket}/calm", inputs, tiny)
    assert shard_hashes(f"{bucket}/out") == shard_hashes(f"{bucket}/calm")
    expected, before = batches("calm"), proxy.injected.total()
    outage_at(r"^GET .*\.bin")
    assert batches("out") == expected and proxy.injected.total() > before


@pytest.mark.parametrize(("work", "fault"), [("build", "5xx"), ("build", "silence"), ("Loader", "silence")])
def test_ctrl_c_ends_a_wait(bucket, proxy, data, tiny, monkeypatch, work, fault):
    tokbin.build(f"{bucket}/out", data, tiny)
    calls = {
        "build": f"tokbin.build('{bucket}/new', '{data}', '{tiny}')",
        "Loader": f"list(tokbin.Loader(tokbin.read_source('{bucket}/out'), 16, 8, total_steps=99))",
    }
    # Nothing but Ctrl+C could end it within the time allowed.
    monkeypatch.setenv("TOKBIN_RETRY_SECONDS", "600")
    program = "import signal, tokbin; from tokbin.storage import retry, s3_client\n"
    program += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
    program += (
        f"s3_client.SILENCE_SECONDS = 600; retry.SILENT_SECONDS = retry.BLIP_SECONDS = 0.5; {calls[work]}"
    )
    proxy.script(lambda _: proxy.script(fault) or fault, r"\.bin", times=1)
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: proxy.injected)
            assert process.stderr.readline().startswith("waiting for S3")
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


def test_a_whole_read_goes_on_from_where_it_broke_off_unless_it_was_replaced(bucket, proxy):
    path, data = locate(f"{bucket}/a"), random.Random(0).randbytes(1000)
    path.write(data)
    proxy.script("short-body", "^GET", times=2)
    assert path.read_range(100, 900) == (data[100:900], 1000)
    assert [seen.headers["Range"] for seen in proxy.seen[-2:]] == ["bytes=500-899", "bytes=700-899"]
    proxy.script("short-body", "^GET", times=1)
    proxy.script(lambda _: path.write(b"new"), "^GET", times=1)
    assert path.read() == b"new"


def test_an_upload_that_another_driver_cleared_away_is_made_again(bucket, proxy, large, tiny):
    proxy.script(Refusal(404, "NoSuchUpload"), "partNumber=2", times=1)
    result = tokbin.build(f"{bucket}/out", large, tiny)
    assert Code.UNIT_RETRIED in [issue.code for issue in result.issues] and result.stats.n_docs == 1000


def checksums(proxy):
    names = {"x-amz-checksum-crc32": "crc", "Content-MD5": "md5"}
    puts = (seen for seen in proxy.seen if seen.line.startswith("PUT"))
    return ["+".join(short for name, short in names.items() if name in seen.headers) for seen in puts]


@pytest.mark.parametrize("refusal", [Refusal(501, "NotImplemented"), Refusal(403, "SignatureDoesNotMatch")])
def test_a_store_that_refuses_crc32_gets_md5_from_then_on(bucket, proxy, refusal):
    proxy.script(lambda seen: "checksum" in str(seen.headers).lower() and refusal)
    for data in (b"small", bytes(9 << 20)):
        locate(f"{bucket}/a").write(data)
        assert locate(f"{bucket}/a").read() == data
    assert checksums(proxy) == ["crc", "md5", "md5", "md5"]


@pytest.mark.parametrize(("s3", "later"), [("moto", "crc"), ("seaweedfs", "md5")], indirect=["s3"])
def test_crc32_is_kept_to_only_where_the_store_confirms_it(s3, proxy, later):
    for _ in range(2):
        locate(f"{s3}/a").write(b"small")
    assert checksums(proxy)[-1] == later


def test_s3_express_never_gets_md5(bucket, proxy):
    s3_upload._wants_md5.add(locate(bucket).store)
    # boto3 would ask for a session, and address the bucket as a host.
    sent = []
    locate(bucket).store.client.put_object = lambda **request: sent.append(request) or {}
    locate("s3://name--use1-az4--x-s3/a").write(b"small")
    assert [sorted(request) for request in sent] == [
        ["Body", "Bucket", "ChecksumAlgorithm", "ChecksumCRC32", "Key"]
    ]


@pytest.mark.parametrize(("refused", "n_bodies"), [(None, 0), ("partNumber", 0), ("", 2)])
def test_a_large_copy_takes_the_best_way_that_the_store_has(bucket, proxy, monkeypatch, refused, n_bodies):
    monkeypatch.setattr(s3_upload, "COPY_PART_BYTES", 5 << 20)
    data, root = random.Random(0).randbytes(9 << 20), locate(bucket)
    (root / "a").write(data)
    proxy.seen.clear()
    if refused is not None:
        proxy.script(
            lambda seen: "x-amz-copy-source" in seen.headers and Refusal(501, "NotImplemented"), refused
        )
    (root / "b").copy_from(root / "a", len(data))
    assert (root / "b").read() == data and root.discard_pending() == 0
    assert sum(map(bool, checksums(proxy))) == n_bodies


def test_an_export_that_fails_while_replacing_another_puts_it_back(bucket, proxy, corpus):
    def held():
        return {entry.name: (out / entry.name).read() for entry in out.walk()}

    out = locate(f"{bucket}/export")
    tokbin.export_source(corpus / "web", out, "nanogpt")
    before = held()
    for pattern in ("/export/train.bin", r"/export/tokbin-export\.json"):
        proxy.script(Refusal(403, "AccessDenied"), f"^PUT .*{pattern}", times=1)
        with fails(StorageError, Code.ACCESS_DENIED):
            tokbin.export_source(corpus / "code", out, "nanogpt", overwrite=True)
        assert held() == before


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_columns_are_fetched_in_few_requests_on_one_connection(
    bucket, proxy, tiny, tmp_path, monkeypatch, kind
):
    for name in ("GLANCE_BYTES", "GAP_BYTES"):
        monkeypatch.setattr(ranged, name, 16 << 10)
    rng, texts, path = random.Random(0), make_texts(2000), tmp_path / f"in/a.{kind}"
    table = pa.table({"id": range(2000), "text": texts, "other": [rng.randbytes(50) for _ in texts]})
    path.parent.mkdir()
    if kind == "parquet":
        pq.write_table(table, path, row_group_size=50)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 50)
    upload(path.parent, f"{bucket}/in")
    proxy.seen.clear()
    proxy.connections = proxy.sent_bytes = 0
    tokbin.build(tmp_path / "out", f"{bucket}/in", tiny, id_field="id")
    assert documents(tmp_path / "out") == expected_ids(tiny, texts)
    assert sum("Range" in seen.headers for seen in proxy.seen) <= 4 and proxy.connections == 0
    assert proxy.sent_bytes < path.stat().st_size + (128 << 10)
