import json

import numpy as np
from support import documents, expected_ids, write_bytes, write_jsonl

import tokbin
from tokbin import Loader


def test_each_row_leads_back_to_its_files_and_lines(tmp_path, texts, tiny):
    lines = [
        line
        for text in texts
        for line in (json.dumps({"text": text}), *["", "broken"] * (len(text) % 9 == 0))
    ]
    write_bytes(tmp_path / "in/a.jsonl", "\n".join(lines).encode())
    for name in ("b.jsonl.gz", "sub/c.jsonl"):
        write_jsonl(tmp_path / "in" / name, texts[:3])
    tokbin.build(tmp_path / "web", tmp_path / "in", tiny, unit_size="4K", shard_size="2K")
    source = tokbin.read_source(tmp_path / "web")
    assert [source.id_of_doc(i) for i in (-4, -3)] == ["b.jsonl.gz:2", "sub/c.jsonl:0"]
    for i, ids in enumerate(documents(tmp_path / "web")[:300]):
        origin = source.origin(i)
        assert origin.file == str(tmp_path / "in/a.jsonl")
        assert expected_ids(tiny, [json.loads(lines[origin.line - 1])["text"]]) == [ids]

    loader = Loader(source, 200, 4, rank=1, world_size=2)
    batch, origins = loader.batch(7), loader.origins(7, row=3)
    assert origins == batch.origins(1) and len(origins) == (batch.inputs[1] == 0).sum() + 1
    assert (
        batch.tokens[1].tobytes() in np.concatenate([source.doc(each.document) for each in origins]).tobytes()
    )
