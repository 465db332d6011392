import pyarrow as pa
import pyarrow.parquet as pq
from support import (
    write_bytes,
)

import tokbin
from tokbin.errors import Code


def test_ids_of_each_kind(tmp_path, tiny):
    ids = ["", '"id": null,', '"id": "é\\n",', '"id": -12345678901234567890123,', '"id": 1.5,', '"id": 0,']
    write_bytes(tmp_path / "in/a.jsonl", "\n".join(f'{{{each} "text": "a"}}' for each in ids).encode())
    pq.write_table(pa.table({"text": ["a", "", "b"], "id": [7, 8, None]}), tmp_path / "in/b.parquet")
    result = tokbin.build(tmp_path / "out", tmp_path / "in", tiny, id_field="id")
    expected = [
        "a.jsonl:0",
        "a.jsonl:1",
        "é\n",
        "-12345678901234567890123",
        "a.jsonl:4",
        "0",
        "7",
        "b.parquet:2",
    ]
    assert list(map(tokbin.read_source(tmp_path / "out").id_of_doc, range(8))) == expected
    assert [issue.count for issue in result.issues if issue.code == Code.IDS_MISSING] == [4]
