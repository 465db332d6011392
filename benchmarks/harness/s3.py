"""An S3 server on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import ROOT, BenchmarkError, loopback

BUCKET = "s3://benchmark"


@contextmanager
def seaweedfs(folder: Path) -> Iterator[None]:
    """While it runs, this process and its children find it in their environment, with BUCKET on it."""
    weed = shutil.which("weed") or shutil.which("weed", path=ROOT / ".tools/seaweedfs/bin")
    if not weed:
        raise BenchmarkError("`weed` is not on PATH: install conda-forge's seaweedfs, as .ci/run does")
    variables = {name: value for name, value in loopback.environment(folder).items() if "AWS" in name}
    keys = {"accessKey": variables["AWS_ACCESS_KEY_ID"], "secretKey": variables["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "benchmark", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as held:  # all at once, so that no two are the same
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports = {
            n: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for n in names
        }
    command = [weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=1000"]
    command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024"]
    command += ["-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    os.environ |= variables | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            _make_bucket(ports["s3.port"])
            yield
        finally:
            server.kill()


def _make_bucket(port: int) -> None:
    from tokbin.storage import locate

    deadline = time.monotonic() + 120
    while not _is_listening(port):
        if time.monotonic() > deadline:
            raise BenchmarkError("SeaweedFS did not start")
        time.sleep(0.2)
    bucket = locate(BUCKET)
    bucket.store.client.create_bucket(Bucket=bucket.bucket)
    for name in ("first", "second"):  # it takes no data for its first seconds
        (bucket / name).write(bytes(1 << 20))


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
