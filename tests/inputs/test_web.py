"""Building from http:// addresses, against a local server."""

import base64
import time
from email.utils import formatdate

import pytest
from hub_server import FileServer, ranged
from support import documents, expected_ids, fails, shard_hashes, stop_partway, stored_files

import tokbin
from tokbin.errors import Code, ConfigError, DataError, ResumeError, StorageError

SMALL = {"unit_size": "8K", "shard_size": "2K"}
DATED = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}


@pytest.fixture
def web(data):
    with FileServer() as server:
        server.files = stored_files(data)
        yield server


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("kind", ["etag", "dated", "no ranges"])
def test_a_stopped_build_resumes_and_equals_one_from_disk(web, out, data, tiny, tmp_path, kind):
    web.has_ranges = kind != "no ranges"
    web.headers_of = web.headers_of if kind == "etag" else lambda _: DATED
    stop_partway(out, [f"{web.url}/{name}" for name in web.files], tiny, **SMALL)
    tokbin.build(out, resume=True)
    tokbin.build(tmp_path / "local", data, tiny, **SMALL)
    assert shard_hashes(out) == shard_hashes(tmp_path / "local")
    assert {headers["Accept-Encoding"] for _, headers in web.requests} == {"identity"}


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_file_of_several_requests(web, out, tiny, texts, has_ranges):
    web.has_ranges, web.files["big.jsonl"] = has_ranges, web.files["a.jsonl"] * 100
    tokbin.build(out, f"{web.url}/big.jsonl", tiny, unit_size="1M")
    assert documents(out) == expected_ids(tiny, texts[:120]) * 100


def test_an_encoded_name_tells_its_format_and_can_be_fetched(web, out, tiny):
    web.files |= {"ä b?.jsonl.gz": web.files["b.jsonl.gz"], "empty.jsonl": b""}
    tokbin.build(out, [f"{web.url}/ä%20b%3F%2Ejsonl%2egz#top", f"{web.url}/empty.jsonl"], tiny)
    assert tokbin.read_source(out).origin(39).file == f"{web.url}/%C3%A4%20b%3F.jsonl.gz"


@pytest.mark.parametrize("changes", [False, True])
def test_a_broken_answer_is_taken_up_again_but_never_from_another_version(web, texts, changes):
    def cut(request):
        if len(web.requests) != 2:
            return None
        old = web.files["a.jsonl"]
        web.files["a.jsonl"] = old.replace(b"river", b"RIVER") if changes else old
        status, headers, body = ranged(request, old, web.headers_of(old))
        return status, headers | {"Content-Length": len(body)}, body[:1000]

    web.before = cut
    records = tokbin.jsonl(f"{web.url}/a.jsonl")
    if changes:
        with fails(ResumeError, Code.INPUT_CHANGED, "a.jsonl"):
            list(records)
    else:
        assert [text for _, text in records] == texts[:120]


@pytest.mark.parametrize("is_date", [False, True])
def test_retry_after_is_obeyed(web, is_date):
    until = int(time.time()) + 2 if is_date else time.time() + 1
    busy = 503, {"Retry-After": formatdate(until, usegmt=True) if is_date else 1}, b""
    web.before = lambda _: busy if time.time() < until else None
    tokbin.jsonl(f"{web.url}/a.jsonl")
    assert len(web.requests) == 2


@pytest.mark.parametrize(
    ("status", "headers", "words"),
    [
        (200, DATED | {"Content-Length": None}, "how long"),
        (206, DATED | {"Content-Range": "bytes 0-0/*"}, "how long"),
        (200, {}, "neither an ETag"),
        (200, DATED | {"Content-Length": 1 << 30}, "range requests"),
        (200, DATED | {"Content-Encoding": "gzip"}, "compresses"),
        (302, {"Location": "/a.jsonl"}, "redirects"),
        (405, {}, "405"),
    ],
)
def test_a_server_that_could_be_misread_is_refused(web, out, tiny, status, headers, words):
    web.before = lambda _: (status, headers, b"{")
    with fails(StorageError, Code.SERVER_UNFIT, words, "download the file"):
        tokbin.build(out, f"{web.url}/a.jsonl", tiny)


def test_one_address_is_one_file(web, out, tiny):
    for name in ("none.jsonl", "*.jsonl"):
        with fails(DataError, Code.NO_INPUT, name):
            tokbin.build(out, f"{web.url}/{name}", tiny)
    with fails(ConfigError, Code.BAD_ARGUMENT, "cannot be listed"):
        tokbin.build(out, f"{web.url}/c/", tiny)


@pytest.mark.parametrize("form", ["me:{}@host/a.jsonl", "me:{}?@host/a.jsonl", "host/a.jsonl?key=a@{}"])
def test_a_secret_in_the_address_is_refused_unshown(web, out, tiny, cli, form):
    address = "http://" + form.format("sesame").replace("host", web.url.removeprefix("http://"))
    document = cli("build", out, "--from", address, "--tokenizer", tiny)
    assert document["error"]["code"] == Code.BAD_ARGUMENT and "sesame" not in str(document)


def test_a_password_comes_from_netrc(web, tmp_path, monkeypatch):
    basic = f"Basic {base64.b64encode(b'me:sesame').decode()}"
    web.before = lambda request: None if request.headers["Authorization"] == basic else (401, {}, b"")
    with fails(StorageError, Code.ACCESS_DENIED, ".netrc"):
        tokbin.jsonl(f"{web.url}/a.jsonl")
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password sesame")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert len(list(tokbin.jsonl(f"{web.url}/a.jsonl"))) == 120
