"""Builds on a cluster of several nodes."""

import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
import ray
from chaos import SIZES, Nodes, disturbed_build, signal_all
from support import fails, make_texts, shard_hashes, upload, write_jsonl

import tokbin
from tokbin import ExecutionError, TokbinError
from tokbin.errors import Code
from tokbin.jobs import pool, preflight, ray_executor


@pytest.fixture(scope="module")
def cluster():
    nodes = Nodes()
    yield nodes
    nodes.close()


@pytest.fixture
def nodes(cluster):
    yield cluster
    for node in list(cluster.workers):
        cluster.remove(node)


@pytest.fixture(scope="module")
def big(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("big")
    write_jsonl(folder / "in/a.jsonl", make_texts(5000))
    write_jsonl(folder / "in/b.jsonl.gz", make_texts(500, seed=1))
    tokbin.build(folder / "out", folder / "in", tiny, executor="threads", **SIZES)
    return folder / "in", shard_hashes(folder / "out")


def test_kills_a_zombie_and_s3_faults_change_no_byte(nodes, big, tiny, bucket):
    nodes.add(2), nodes.add(2)
    inputs, total = upload(big[0], f"{bucket}/in"), Counter()
    for seed in range(*map(int, os.environ.get("CHAOS_SEEDS", "1").split(":"))):
        happened = disturbed_build(nodes, seed, f"{bucket}/{seed}", inputs, tiny)
        assert (happened["actor"], happened["node"], happened["zombie"]) == (2, 1, 1), seed
        assert shard_hashes(f"{bucket}/{seed}") == big[1], seed
        total += happened + Counter(seed=1)
    assert total["retry"] and total["S3 fault"]
    print(f"\nall equal to the undisturbed run, after {dict(total)}")


def test_it_waits_for_cpus_aloud_takes_in_a_new_node_and_outlives_a_frozen_one(
    tmp_path, nodes, big, tiny, monkeypatch
):
    monkeypatch.setattr(pool, "PATIENCE_SECONDS", 0.5)
    messages, frozen = [], []

    def observe(event):
        if isinstance(event, tokbin.Issue):
            messages.append(event.message)
            if event.code == Code.WAITING_FOR_CPUS and not nodes.workers:
                nodes.add()
        elif event.done_bytes > event.total_bytes / 4 and not frozen:
            frozen.extend(nodes.processes(nodes.workers[0]))
            signal_all(frozen, signal.SIGSTOP)
            nodes.add()

    assert (
        tokbin.build(tmp_path / "out", big[0], tiny, workers=3, observer=observe, **SIZES).executor == "ray"
    )
    assert "waiting for CPUs: 0 of 3 workers are ready" in messages
    assert any("again: its worker on" in message for message in messages)
    assert shard_hashes(tmp_path / "out") == big[1]


def test_an_out_of_memory_kill_costs_a_retry(tmp_path, nodes, big, tiny, monkeypatch):
    """Ray's monitor cannot be set off safely on a shared machine, so its error is put into one stream."""
    nodes.add()
    real, failed = ray.get, []

    def get(answer):
        value = real(answer)
        if getattr(value, "committed", None) and not failed:
            failed.append(value)
            raise ray.exceptions.OutOfMemoryError("Task was killed due to the node running low on memory.")
        return value

    monkeypatch.setattr(ray, "get", get)
    result = tokbin.build(tmp_path / "out", big[0], tiny, **SIZES)
    assert any("was killed for memory" in issue.message for issue in result.issues)
    assert shard_hashes(tmp_path / "out") == big[1]


def test_an_unfit_node_is_named_before_any_work(tmp_path, nodes, data, tiny, monkeypatch):
    def refused(kind, code, *fragments, target=tmp_path / "out", inputs=data, **options):
        with fails(kind, code, f"node {os.uname().nodename} (127.0.0.1)", *fragments):
            tokbin.build(target, inputs, tiny, **options)
        assert not list(Path(target).rglob("*.bin"))

    nodes.add(PYTHONPATH=os.environ.get("TOKENIZERS_1", ""))
    if "TOKENIZERS_1" in os.environ:
        refused(ExecutionError, Code.NODE_UNFIT, "tokenizers 1.0.0", "tokenizers 0.23.3", engine="tokenizers")
    with monkeypatch.context() as patch:
        patch.setattr(ray_executor, "code_version", lambda: "9.9.9")
        refused(ExecutionError, Code.NODE_UNFIT, "the driver has 9.9.9")

    # /proc/self/cwd is one path that is another folder in each process, as a local disk is on each node.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tokbin.storage.LocalPath, "resolved", lambda path: path)
    refused(ExecutionError, Code.NODE_UNFIT, "not the same place", "s3://", target="/proc/self/cwd/unshared")
    tokbin.build(tmp_path / "published", data, tiny, executor="threads")
    with monkeypatch.context() as patch, fails(ExecutionError, Code.NODE_UNFIT, "does not see a file"):
        # The node's probe is hidden from the driver, as it is where each has its own copy of the source.
        patch.setattr(preflight, "_appears", lambda _: False)
        tokbin.repair_source(tmp_path / "published", executor="ray")
    shutil.copytree(data, tmp_path / "only-here")
    refused(TokbinError, Code.MISSING_FILE, "only-here", inputs="/proc/self/cwd/only-here")
