import json

from support import documents, upload, write_bytes

import tokbin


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
