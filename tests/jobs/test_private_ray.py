import os
import signal
import subprocess
from functools import partial

import psutil
import pytest
from support import TOKBIN, Stop, fails, wait_until, write_bytes

import tokbin
from tokbin import ExecutionError
from tokbin.errors import Code


def heads(parent=None):
    children = psutil.Process(parent).children()
    return [
        child for child in children if "ray.init" in " ".join(child.as_dict(["cmdline"])["cmdline"] or ())
    ]


def test_it_starts_while_a_build_is_planned_and_ends_with_an_error(tmp_path, data, tiny):
    write_bytes(data / ".hidden", b"")  # which listing remarks on
    before, seen = dict(os.environ), []

    def observer(_):
        seen.append((len(heads()), os.environ == before))
        raise Stop

    with pytest.raises(Stop):
        tokbin.build(tmp_path / "out", data, tiny, executor="ray", observer=observer)
    assert seen == [(1, True)] and not heads()


def test_a_finished_source_does_not_wait_for_it(tmp_path, data, tiny, monkeypatch):
    tokbin.build(tmp_path / "out", data, tiny)
    write_bytes(tmp_path / "stuck/ray.py", b"import time; time.sleep(600)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stuck"))
    assert not tokbin.build(tmp_path / "out", data, tiny, executor="ray").changed and not heads()


@pytest.mark.parametrize(
    ("program", "why"), [(b"raise OSError('no room')", "no room"), (b"import os; os._exit(7)", "status 7")]
)
def test_a_failure_to_start_is_explained(tmp_path, data, tiny, monkeypatch, program, why):
    write_bytes(tmp_path / "broken/ray.py", program)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    with fails(ExecutionError, Code.RAY_UNAVAILABLE, why, "--executor threads"):
        tokbin.build(tmp_path / "out", data, tiny, executor="ray")


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_during_its_start_leaves_nothing_running(tmp_path, data, tiny, sent, status):
    command = [*TOKBIN, "build", tmp_path / "out", "--from", data, "--tokenizer", tiny, "--executor=ray"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background shell job ignores it
    with subprocess.Popen(command, preexec_fn=heed_ctrl_c) as driver:  # noqa: PLW1509
        [head] = wait_until(lambda: heads(driver.pid))
        family = [
            head,
            *wait_until(lambda: [each for each in head.children() if each.name() == "gcs_server"]),
        ]
        driver.send_signal(sent)
    assert driver.returncode == status

    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(is_running, family)), 10)
