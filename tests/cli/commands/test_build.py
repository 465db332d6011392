from support import (
    documents,
    expected_ids,
    write_bytes,
    write_jsonl,
)

import tokbin
from tokbin.cli import run


def test_the_flags_of_tokbin_0_1(tmp_path, data, texts, tiny, cli):
    write_bytes(data / "sub/note.txt", b"a note\r\n")
    assert (
        cli("build", tmp_path / "a", "--from-jsonl", data, "--tokenizer", tiny, "--batch-docs", 8)[
            "exit_code"
        ]
        == 0
    )
    assert documents(tmp_path / "a") == expected_ids(tiny, texts[:120])
    cli("build", tmp_path / "b", "--from-txt", data, "--tokenizer", tiny)
    assert documents(tmp_path / "b") == expected_ids(tiny, ["a note\n"])
    assert tokbin.read_source(tmp_path / "b").id_of_doc(0) == "sub/note.txt"


def test_an_append_does_not_pass_its_counts_off_as_the_total(tmp_path, tiny, capsys):
    for name, words in (("a", "built"), ("b", "added to")):
        path = write_jsonl(tmp_path / f"{name}.jsonl", [name * 3] * (1 if name == "a" else 2))
        assert run(["build", f"{tmp_path}/out", "--from", str(path), "--tokenizer", tiny, "--append"]) == 0
        assert capsys.readouterr().out.startswith(f"{words} {tmp_path}/out: ")
