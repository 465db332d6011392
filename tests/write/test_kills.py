"""Real processes, really killed."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from support import TOKBIN, make_texts, shard_hashes, wait_until, write_bytes, write_jsonl

import tokbin
from tokbin.storage import locate

SIZES = {"unit_size": "200K", "shard_size": "30K"}


@pytest.fixture(scope="module")
def big(tmp_path_factory, tiny):
    """An input that makes some hundred shards, and their hashes."""
    folder = tmp_path_factory.mktemp("big")
    texts = make_texts(1000, longest=300)
    write_jsonl(folder / "in/a.jsonl", texts * 4)
    write_jsonl(folder / "in/b.jsonl.zst", texts)
    tokbin.build(folder / "out", folder / "in", tiny, **SIZES)
    return folder / "in", shard_hashes(folder / "out")


def start(out, data, tiny, *flags, **options):
    command = [
        *TOKBIN,
        "build",
        out,
        "--from",
        data,
        "--tokenizer",
        tiny,
        "--unit-size=200K",
        "--shard-size=30K",
    ]
    return subprocess.Popen(
        [*command, *flags], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def committed(out):
    manifests = list(out.glob("*/[0-9]*[0-9].json"))
    files = [path.with_name(name) for path in manifests for name in json.loads(path.read_text())["files"]]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in manifests + files}


def wait_for_shards(out, count, process):
    wait_until(lambda: len(list(out.glob("*/[0-9]*[0-9].json"))) >= count or process.poll() is not None)


@pytest.mark.parametrize(("seed", "executor"), [(0, "threads"), (1, "threads"), (2, "threads"), (3, "ray")])
def test_kill_9_then_resume_with_other_workers(tmp_path, big, tiny, seed, executor):
    rng, out, kept = random.Random(seed), tmp_path / "out", {}
    for workers in ("2", "1", "3") if executor == "threads" else ("2",):
        with start(out, big[0], tiny, "--workers", workers, "--executor", executor) as process:
            wait_for_shards(out, len(kept) // 3 + rng.randint(1, 15), process)
            time.sleep(rng.random() * 0.005)
            family = psutil.Process(process.pid).children(recursive=True)
            process.kill()
        wait_until(lambda family=family: not any(map(is_running, family)), 30)
        assert process.returncode == -signal.SIGKILL and not (out / "meta.json").exists()
        kept = committed(out) | kept
    tokbin.build(out, resume=True, workers=4)
    assert shard_hashes(out) == big[1]
    assert kept.items() <= committed(out).items()


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("sent", "executor"), [(signal.SIGINT, "threads"), (signal.SIGTERM, "threads"), (signal.SIGTERM, "ray")]
)
def test_a_signal_stops_cleanly_and_says_how_to_go_on(tmp_path, big, tiny, sent, executor):
    out = tmp_path / "out"
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell job ignores it
    with start(out, big[0], tiny, "--executor", executor, preexec_fn=heed_ctrl_c) as process:
        wait_for_shards(out, 3, process)
        process.send_signal(sent)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130
    assert f"tokbin build {out} --resume" in stderr and "Traceback" not in stderr
    assert not list(out.glob("*/.*")) and not list(out.glob("*/heartbeat.json"))
    tokbin.build(out, resume=True)
    assert shard_hashes(out) == big[1]


def test_a_crash_at_each_commit_step_leaves_no_half_source(tmp_path, anywhere, tiny):
    data = write_jsonl(tmp_path / "a.jsonl", make_texts(4))
    script = Path(__file__).with_name("crash_at_each_commit.py")
    steps = int(subprocess.check_output([sys.executable, script, anywhere, data, tiny]))
    whole = shard_hashes(f"{anywhere}/{steps}")
    assert steps > 2 * len(whole)
    for step in range(steps):
        target = f"{anywhere}/{step}"
        is_published = (locate(target) / "meta.json").stat() is not None
        assert is_published == (step == steps - 1)
        assert tokbin.build(target, data, tiny, shard_size=400).changed != is_published
        assert shard_hashes(target) == whole


def test_the_private_ray_is_quiet_local_and_gone_after_and_finds_the_users_keys(tmp_path, big, tiny, bucket):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text("[default]\naws_access_key_id=a\naws_secret_access_key=b\n")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}\n")
    write_bytes(tmp_path / "tokbin/__init__.py", b"raise ImportError('not the installed package')")
    (too_long_for_a_socket := tmp_path / ("t" * 110)).mkdir()
    environment = os.environ | {"PYTHONSAFEPATH": "1", "TMPDIR": str(too_long_for_a_socket)}
    hidden = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SHARED_CREDENTIALS_FILE")
    environment = {name: value for name, value in environment.items() if name not in hidden} | {
        "HOME": str(tmp_path)
    }
    with start(
        f"{bucket}/out", big[0], tiny, "--executor=ray", "--workers=2", env=environment, cwd=tmp_path
    ) as process:
        wait_until(lambda: len(list(locate(bucket).walk())) > 8 or process.poll() is not None)
        family = psutil.Process(process.pid).children(recursive=True)
        sockets = [
            connection for child in family if is_running(child) for connection in child.net_connections()
        ]
        _, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    assert {connection.laddr.ip.removeprefix("::ffff:") for connection in sockets} == {"127.0.0.1"}
    on_threads = tuple(
        issue.message for issue in tokbin.build(tmp_path / "out", big[0], tiny, **SIZES).issues
    )
    assert [line for line in stderr.splitlines() if not line.endswith(on_threads) and "%" not in line] == []
    wait_until(lambda: not any(map(is_running, family)), 20)
    assert shard_hashes(f"{bucket}/out") == big[1]
