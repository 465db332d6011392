import os
import pty
import subprocess
from contextlib import suppress

from support import TOKBIN

from tokbin.cli import progress, run


def test_a_log_gets_progress_lines(tmp_path, data, tiny, capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 1e-9)
    assert run(["build", str(tmp_path / "out"), "--from", str(data), "--tokenizer", tiny]) == 0
    printed = capsys.readouterr()
    assert "engine: native" in printed.err and "100% of " in printed.err
    assert printed.out.startswith("built ")


def test_a_terminal_gets_a_bar(tmp_path, data, tiny):
    ours, theirs = pty.openpty()
    command = [*TOKBIN, "build", tmp_path / "out", "--from", data, "--tokenizer", tiny]
    with subprocess.Popen(
        command, stderr=theirs, env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━" in shown.decode() and "100%" in shown.decode()
