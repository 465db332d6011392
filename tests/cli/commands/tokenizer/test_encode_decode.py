"""`tokbin tokenizer encode` and `decode`."""

import subprocess
from subprocess import PIPE

import pytest
from support import TOKBIN, expected_ids

from tokbin.cli import pipes, run

TEXT = "the river\r\n\n 雨の日 \x1b<|endoftext|>\n\nlast"


@pytest.mark.parametrize("flags", [[], ["--whole"], ["--parse-special"], ["--fewest-tokens"]])
@pytest.mark.parametrize("text", [TEXT, TEXT + "\n", ""])
def test_a_round_trip_keeps_every_byte(tiny, tmp_path, capsysbinary, monkeypatch, flags, text):
    monkeypatch.setattr(pipes, "_BLOCK", 5)
    path = tmp_path / "piped"
    path.write_bytes(text.encode())
    for command, more in (("encode", flags), ("decode", [])):
        assert run(["tokenizer", command, tiny, str(path), *more]) == 0
        path.write_bytes(capsysbinary.readouterr().out)
    assert path.read_bytes() == text.encode()


def test_a_line_is_answered_before_the_next_comes_and_a_reader_may_leave(tiny):
    command = [*TOKBIN, "tokenizer", "encode", tiny]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        process.stdin.write(b"the river\n")
        assert [list(map(int, process.stdout.readline().split()))] == expected_ids(tiny, ["the river"], None)
        process.stdout.close()
        process.stdin.write(b"more\n")
        assert (process.wait(60), process.stderr.read()) == (0, b"")


def test_json(cli, tiny, tmp_path):
    (tmp_path / "text").write_text("the\nriver\n")
    ids = cli("tokenizer", "encode", tiny, tmp_path / "text")["result"]["ids"]
    assert ids == expected_ids(tiny, ["the", "river"], None)
    (tmp_path / "ids").write_text(f"{ids[0]}\n{[*ids[1], 0]}\n")
    result = cli("tokenizer", "decode", tiny, tmp_path / "ids", "--skip-special-tokens")["result"]
    assert result == {"texts": ["the", "river"]}


@pytest.mark.parametrize(
    ("command", "content", "code", "words"),
    [
        ("encode", b"a\n\xe9\n", "TB-334", "line 2"),
        ("decode", b"1\n2 x\n", "TB-334", "line 2"),
        ("decode", b"1\n2 400\n", "TB-333", "line 2: cannot decode the id 400"),
        ("encode", None, "TB-203", "cannot read"),
    ],
)
def test_bad_input(cli, tiny, tmp_path, command, content, code, words):
    if content:
        (tmp_path / "input").write_bytes(content)
    error = cli("tokenizer", command, tiny, tmp_path / "input")["error"]
    assert error["code"] == code and words in error["what"]
