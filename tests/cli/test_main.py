import os
import pty
import subprocess
from contextlib import suppress

import pytest
from support import TOKBIN

from tokbin.cli import progress, run


def test_json_is_one_document_with_the_flag_before_or_after(tmp_path, data, tiny, cli, capsys):
    arguments = ["build", str(tmp_path / "out"), "--from", str(data), "--tokenizer", tiny]
    document = cli(*arguments)
    assert list(document) == ["format", "tokbin", "command", "exit_code", "result", "warnings", "error"]
    assert (document["command"], document["result"]["stats"]["n_docs"]) == ("build", 300)
    assert run(["--json", *arguments]) == 0
    assert '"changed": false' in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "exit_code", "code"),
    [
        (["build"], 2, "TB-100"),
        (["biuld"], 2, "TB-100"),
        ([], 2, "TB-100"),
        (["build", "out", "--workers", "many"], 2, "TB-100"),
        (["build", "out", "--from", "absent", "--tokenizer", "x"], 1, "TB-201"),
    ],
)
def test_failures_are_json_too(cli, arguments, exit_code, code):
    document = cli(*arguments)
    assert (document["exit_code"], document["error"]["code"], document["result"]) == (exit_code, code, None)


def test_an_error_says_what_why_and_how_with_no_escape_sequence(tmp_path, capsys):
    assert run(["build", str(tmp_path / "out"), "--from", "\x1b[2J[bold]x", "--tokenizer", "x"]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == r"error TB-201: no input files in \x1b[2J[bold]x"
    assert [line[:7] for line in lines[1:]] == ["  why: ", "  fix: "]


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
