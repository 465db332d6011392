from support import (
    documents,
    expected_ids,
    write_bytes,
)

import tokbin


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
