"""Real parts for the tests, all kept on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

# Before anything imports Ray or boto3, which otherwise contact outside addresses.
HOME = Path(tempfile.mkdtemp(prefix="tokbin-tests-"))
(HOME / "ray_bootstrap_config.yaml").write_text("{}\n")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_"))]:
    del os.environ[name]
os.environ.update(
    HOME=str(HOME),
    TOKBIN_CACHE="off",  # or one test's tokenizer would spare another's its compiling and its probe
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="disabled://",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
    TOKBIN_RETRY_SECONDS="6",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:1",  # a test that forgets its server must not reach the real S3
)

from support import OLD, ROOT, free_port, make_texts, wait_until, write_bytes, write_jsonl  # noqa: E402

import tokbin.storage  # noqa: E402


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def gpt2():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("openai-community/gpt2", "tokenizer.json")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """GPT-2's pipeline and 400 tokens learned from make_texts(200). A file, since 1.x cannot train."""
    return shutil.copy(ROOT / "tests/data/tiny.json", str(tmp_path_factory.mktemp("tokenizers")))


@pytest.fixture
def texts():
    return make_texts(300)


@pytest.fixture
def data(tmp_path, texts):
    """A folder that holds `texts`, in order, in each of the formats."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder = tmp_path / "data"
    write_jsonl(folder / "a.jsonl", texts[:120])
    write_jsonl(folder / "b.jsonl.gz", texts[120:160])
    write_jsonl(folder / "c" / "d.jsonl.zst", texts[160:200])
    pq.write_table(pa.table({"n": range(100), "text": texts[200:]}), folder / "e.parquet", row_group_size=10)
    return folder


@contextmanager
def serving(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:

        def is_up():
            assert server.poll() is None, f"{command} has ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_up)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="session")
def moto():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as url:
        yield url


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    """Unlike moto it checks signatures. Anybody may read its bucket named public."""
    weed = shutil.which("weed") or shutil.which("weed", path=ROOT / ".tools/seaweedfs/bin")
    if not weed:
        pytest.skip("SeaweedFS is not installed: `weed` is not on PATH (.ci/run installs it)")
    folder = tmp_path_factory.mktemp("seaweedfs")
    keys = [{"accessKey": "test", "secretKey": "testsecret"}]
    identities = [
        {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = set()
    while len(ports) < len(names):
        ports.add(free_port())
    ports = dict(zip(names, ports, strict=True))
    options = (
        "-ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -s3 -s3.port.iceberg=0 "
        "-master.volumeSizeLimitMB=256 -volume.max=1000"
    ).split()
    options += [f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    options += [f"-{name}={port}" for name, port in ports.items()]
    with serving([weed, "server", *options], ports["s3.port"]) as url:
        yield url


def new_bucket(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    root = tokbin.storage.locate(f"s3://test-{uuid.uuid4().hex[:12]}")
    root.store.client.create_bucket(Bucket=root.bucket)
    return str(root)


@pytest.fixture
def bucket(moto, monkeypatch):
    return new_bucket(moto, monkeypatch)


@pytest.fixture
def seaweedfs_bucket(seaweedfs, monkeypatch):
    return new_bucket(seaweedfs, monkeypatch)


@pytest.fixture(params=["disk", "moto"])
def anywhere(request, tmp_path):
    """An empty folder's address, on each kind of storage."""
    return str(tmp_path / "store") if request.param == "disk" else request.getfixturevalue("bucket")


@pytest.fixture(scope="module")
def local_ray():
    import ray

    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=80 << 20)
    yield
    ray.shutdown()


@pytest.fixture
def cli(capsys):
    """Runs a command with --json in this process, and gives the document that it printed."""
    from tokbin.cli import run

    def call(*arguments):
        exit_code = run([*map(str, arguments), "--json"])
        document = json.loads(capsys.readouterr().out)
        assert document["exit_code"] == exit_code
        return document

    return call


@pytest.fixture
def printed(capsys):
    """Runs a command that must succeed in this process, and gives its stdout."""
    from tokbin.cli import run

    def call(*arguments):
        assert run(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return call


@pytest.fixture(scope="session")
def corpus(tmp_path_factory, tiny):
    """Three sources of several shards each, with mix.json naming two. Tests must not change it."""
    folder = tmp_path_factory.mktemp("mixed")
    for seed, (name, count) in enumerate({"web": 400, "code": 150, "books": 60}.items()):
        path = write_jsonl(folder / f"{name}.jsonl", make_texts(count, seed))
        tokbin.build(folder / "corpus" / name, path, tiny, unit_size="16K", shard_size="5K")
    (folder / "corpus/mix.json").write_text('{"web": 3, "code": 1}')
    return folder / "corpus"


@pytest.fixture
def own_corpus(corpus, tmp_path):
    """A copy that the test may change."""
    return shutil.copytree(corpus, tmp_path / "corpus")


@pytest.fixture
def mix(corpus):
    return tokbin.Mixture.from_config(corpus)


@pytest.fixture
def full_source(tmp_path, texts, tiny):
    """With every kind of file, built from tmp_path/a.jsonl."""
    path = write_jsonl(tmp_path / "a.jsonl", texts[:60])
    write_bytes(path, b"broken\n" + path.read_bytes())
    tokbin.build(
        tmp_path / "corpus/web", path, tiny, valid=0.3, id_field="id", unit_size="8K", shard_size=1200
    )
    return tmp_path / "corpus/web"


@pytest.fixture
def edited(tmp_path, tiny):
    """Gives a copy of the tiny tokenizer, with a change to its JSON."""

    def write(change):
        spec = json.loads(Path(tiny).read_bytes())
        change(spec)
        (tmp_path / "edited.json").write_text(json.dumps(spec))
        return tmp_path / "edited.json"

    return write


@pytest.fixture
def old(tmp_path):
    """A corpus of tokbin 0.1.0 that the test may change."""
    return shutil.copytree(OLD / "corpus", tmp_path / "corpus")
