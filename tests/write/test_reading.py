import pytest
from support import fails, make_texts, upload, write_jsonl

from tokbin import ResumeError
from tokbin.errors import Code
from tokbin.format.manifest import Cursor
from tokbin.format.plan import InputFile, Unit
from tokbin.format.settings import Settings
from tokbin.inputs import small_files
from tokbin.storage import locate
from tokbin.write import reading


@pytest.fixture
def files(tmp_path, bucket, monkeypatch):
    """Two groups of them, with some too large to be fetched whole."""
    monkeypatch.setattr(small_files, "CONCURRENT_CALLS", 4)
    monkeypatch.setattr(small_files, "SMALL_OBJECT_BYTES", 2000)
    texts = [make_texts(40 if number % 3 == 2 else 2, seed=number) for number in range(7)]
    for number, own in enumerate(texts):
        write_jsonl(tmp_path / f"{number}.jsonl{'.gz' * (number == 3)}", own)
    upload(tmp_path, bucket)
    listed = [InputFile(0, entry.name, entry.size, entry.version) for entry in sorted(locate(bucket).walk())]
    assert {file.size <= 2000 for file in listed} == {True, False}
    return listed, texts


def read(bucket, listed, start):
    reader = reading.UnitReader([locate(bucket)], Settings(), 1 << 20)
    unit = reading.UnitFiles(Unit(0, len(listed), 0, sum(file.size for file in listed)), listed)
    return [
        (batch.files[index], batch.texts.at(index).decode())
        for batch, _ in reader.batches(unit, start)
        for index in range(len(batch.texts))
    ]


@pytest.mark.parametrize("start", [Cursor(0, 0), Cursor(1, 1), Cursor(2, 30)])
def test_small_objects_come_in_order_from_any_place(bucket, files, start):
    listed, texts = files
    expected = [(n, text) for n, own in enumerate(texts) for at, text in enumerate(own) if (n, at) >= start]
    assert read(bucket, listed, start) == expected


def test_a_small_object_that_has_changed_is_refused(bucket, files):
    (locate(bucket) / "4.jsonl").write(b'{"text": "other"}\n')
    with fails(ResumeError, Code.INPUT_CHANGED, "4.jsonl"):
        read(bucket, files[0], Cursor(0, 0))
