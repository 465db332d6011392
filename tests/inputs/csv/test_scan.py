import random

import pytest
from support import write_bytes

from tokbin import DataError
from tokbin.inputs import batch
from tokbin.inputs.csv import reader


@pytest.mark.parametrize("seed", range(5))
def test_the_fast_path_and_the_batch_size_change_nothing(tmp_path, read, monkeypatch, seed):
    rng, scan, outcomes = random.Random(seed), reader.scan, set()
    for _ in range(50):
        separator, names = rng.choice(",\t"), rng.choice([["text"], ["id", "text"], ["text", "a", "b"]])
        fields = ["", "a", "é", "text", '""', '"b"', '"c""d"', '"e\n"', '"\r\n,\t"', '""""']
        rows = [names, *(rng.choices(fields, k=len(names)) for _ in range(6))]
        if rng.random() < 0.2:
            again = [rng.choice(["%s", '"%s"']) % name for name in rng.sample(names, len(names))]
            rows[3] = [rng.choice(["", "\ufeff"]) + again[0], *again[1:]]
        content = bytearray("\n".join(map(separator.join, rows)).encode())
        for _ in range(rng.choice([0, 1, 1, 3])):
            at = rng.randrange(len(content))
            content[at : at + rng.randint(0, 1)] = rng.choice(
                [b"", b"\r\n", *(bytes([b]) for b in b'"",\t\n\r \0\xff')]
            )
        path = write_bytes(tmp_path / "a.csv", content)
        settings = {"quoting": rng.choice([None, None, "csv", "none"]), "keep_crlf": rng.random() < 0.3}
        results = []
        for fast_path, size in ((lambda *_: None, 5000), (scan, 5000), (scan, rng.randint(1, 20))):
            monkeypatch.setattr(reader, "scan", fast_path)
            monkeypatch.setattr(batch, "BATCH_BYTES", size)
            try:
                results.append(read(path, **settings))
            except DataError as error:
                results.append(str(error))
        assert results[0] == results[1] == results[2], content
        outcomes.add(type(results[0]))
    assert outcomes == {dict, str}
