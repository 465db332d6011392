import pytest

from tokbin.cli import run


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
