"""`swap` among real processes, some of which are killed or frozen while they hold its lock."""

import os
import signal
import subprocess
import sys

from support import wait_until

from tokbin.storage import local, locate

# Appends its name COUNT times. With a signal, it sends that to itself just before each write takes effect.
APPEND = """
import os, sys
from tokbin.storage import local, locate
path, name, count, signal = locate(sys.argv[1]), sys.argv[2].encode(), int(sys.argv[3]), int(sys.argv[4])
local.LOCK_SECONDS, replace = float(sys.argv[5]), os.replace

def fateful_replace(old, new):
    global signal
    if new == path.path:
        signal, due = 0, signal
        os.kill(os.getpid(), due)
    replace(old, new)

os.replace = fateful_replace
for _ in range(count):
    while True:
        data, token = path.read_versioned()
        if path.swap(data + name, token):
            break
"""


def appender(path, name, count, fate=0, lock_seconds=0.2):
    return subprocess.Popen(
        [sys.executable, "-c", APPEND, *map(str, (path, name, count, fate, lock_seconds))]
    )


def test_no_update_is_lost_among_processes_that_die_holding_the_lock(tmp_path):
    (path := tmp_path / "log").touch()
    killed = [appender(path, "x", 1, signal.SIGKILL.value) for _ in range(2)]
    others = [appender(path, name, 30) for name in "abc"]
    assert [process.wait() for process in killed + others] == [-signal.SIGKILL] * 2 + [0] * 3
    assert appender(path, "d", 1).wait() == 0
    assert sorted(path.read_text()) == sorted("abc" * 30 + "d") and os.listdir(tmp_path) == ["log"]


def test_a_frozen_holder_loses_its_lock_and_overwrites_nothing_when_it_wakes(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "LOCK_SECONDS", 0.1)
    (path := tmp_path / "log").touch()
    with appender(path, "a", 1, signal.SIGSTOP.value) as frozen:
        try:
            wait_until(lambda: os.waitpid(frozen.pid, os.WUNTRACED | os.WNOHANG)[0])
            assert locate(path).swap(b"b", locate(path).read_versioned()[1])
        finally:
            frozen.send_signal(signal.SIGCONT)
    assert path.read_text() == "ba"
