import json
import os
import shutil
import subprocess
import sys

import pytest
from support import TOKBIN, documents, stop_partway, upload, write_bytes

import tokbin
from tokbin.cli import app, run


@pytest.fixture
def copy(corpus, tmp_path):
    return shutil.copytree(corpus, tmp_path / "corpus")


@pytest.fixture
def printed(capsys):
    def call(*arguments):
        assert run(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    return call


def test_ls_gives_each_state(copy, data, tiny, cli):
    stop_partway(copy / "half", data, tiny, unit_size="8K")
    write_bytes(copy / "old/meta.json", b'{"schema_version": 1}')
    write_bytes(copy / "future/meta.json", b'{"schema_version": 9}')
    assert cli("ls", copy)["exit_code"] == 0
    min(copy.glob("books/*/*.bin")).unlink()
    document = cli("ls", copy)
    states = {source["name"]: source["state"] for source in document["result"]["sources"]}
    assert states == {
        "books": "corrupt",
        "code": "complete",
        "future": "unsupported",
        "half": "partial",
        "old": "outdated",
        "web": "complete",
    }
    assert document["exit_code"] == 3


def test_info(copy, cli, printed):
    lengths = [len(ids) for ids in documents(copy / "code")]
    info = cli("info", copy / "code")["result"]
    [split] = info["splits"]
    assert (info["n_items"], info["n_docs"], info["n_bytes"]) == (sum(lengths), 150, 2 * sum(lengths))
    assert split["lengths"] == [
        sum(n.bit_length() == bits for n in lengths) for bits in range(max(lengths).bit_length() + 1)
    ]
    assert split["bytes_per_token"] == split["n_text_bytes"] / sum(lengths)
    (copy / "mix.json").write_text('{"web": 1, "books": 9}')
    text = printed("info", copy)
    assert all(
        part in text
        for part in [
            "EOS '<|endoftext|>' (0)",
            "90.00%",
            "repeats 'books'",
            "'code' is not in the mix",
            "###",
        ]
    )
    (copy / "mix.json").write_text('{"wbe": 1}')
    assert (cli("info", copy)["exit_code"], cli("info", copy, "--strict")["exit_code"]) == (0, 1)


def test_status_of_a_running_and_then_stopped_build(anywhere, data, tiny, cli, printed):
    seen = []

    def look(event):
        if isinstance(event, tokbin.Progress) and event.done_bytes > event.total_bytes / 2:
            seen.append(cli("status", anywhere)["result"]["unfinished"][0])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tokbin.build(anywhere, data, tiny, unit_size="4K", workers=1, observer=look)
    assert seen[0]["is_running"] and 0 < seen[0]["units_done"] < seen[0]["n_units"]
    assert "stopped build" in printed("status", anywhere) and "--resume" in printed("status", anywhere)


def test_show_prints_text_as_text(tmp_path, tiny, printed, bucket):
    record = {"id": "[red]\x1b[31m", "text": "[bold]a\x1b[2J\x9b\r\nb"}
    tokbin.build(
        tmp_path / "c/w\x1bb",
        write_bytes(tmp_path / "a.jsonl", json.dumps(record).encode()),
        tiny,
        id_field="id",
    )
    head, *text = printed("show", tmp_path / "c/w\x1bb").splitlines()
    assert r"id [red]\x1b[31m" in head and head.endswith("a.jsonl, line 1")
    assert text == [r"[bold]a\x1b[2J\x9b\r", "b<|endoftext|>"]
    assert all(r"w\x1bb" in printed(command, tmp_path / "c") for command in ("ls", "info", "status"))
    ids = printed("show", upload(tmp_path / "c/w\x1bb", bucket), 0, "--ids").splitlines()[1]
    assert [list(map(int, ids.split()))] == documents(bucket)


@pytest.mark.parametrize("name", [command.name for command in app.registered_commands])
def test_each_command_has_examples_and_fails_cleanly_on_a_wrong_path(name, tmp_path, printed, cli):
    assert f"  tokbin {name}" in printed(name, "--help").partition("Examples:")[2]
    document = cli(name, tmp_path / "absent", "--no-color", "--strict")
    assert document["exit_code"] in (1, 2) and document["error"]["code"] != "TB-107"


def test_doctor(cli):
    result = cli("doctor")["result"]
    assert (result["packages"]["tokenizers"], result["missing_extras"]) == ("0.23.3", {})


def test_doctor_names_the_path_in_use_and_refuses_an_unknown_one(cli, monkeypatch):
    monkeypatch.setenv("TOKBIN_KERNEL", "portable")
    assert cli("doctor")["result"]["kernel"] == "portable"
    monkeypatch.setenv("TOKBIN_KERNEL", "protable")
    assert "TOKBIN_KERNEL cannot be 'protable'" in cli("doctor")["error"]["what"]


def test_shell_completion():
    asking = {"_TOKBIN_COMPLETE": "complete_bash", "COMP_WORDS": "tokbin ver", "COMP_CWORD": "1"}
    assert subprocess.check_output(TOKBIN, env=os.environ | asking, text=True).split() == ["verify"]


@pytest.mark.parametrize("command", ["--help", "ls"])
def test_the_quick_commands_import_nothing_heavy(corpus, command):
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tokbin", command],
        cwd=corpus,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported and not imported & {"numpy", "rich", "boto3", "ray", "pyarrow", "tokenizers"}
