import gzip
import json
import shutil
import tarfile

import pytest
from support import fails, write_bytes, write_jsonl

import tokbin
from tokbin.errors import Code


def tar(folder):
    with tarfile.open(path := folder.with_suffix(".tar"), "w") as archive:
        for file in sorted(folder.iterdir()):
            archive.add(file, file.name)
    return path


@pytest.fixture
def three(tmp_path, texts):
    for at, name in enumerate("abc"):
        write_jsonl(tmp_path / f"in/{name}.jsonl", texts[10 * at : 10 * at + 10])
    return tmp_path / "in"


def test_members_are_known_when_unpacked(tmp_path, three, tiny):
    tokbin.build(tmp_path / "out", tar(three), tiny)
    (three / "a.jsonl").unlink()
    with fails(tokbin.ResumeError, Code.CANNOT_APPEND, "in.tar/b.jsonl", "in.tar/c.jsonl"):
        tokbin.build(tmp_path / "out", three, append=True)


def test_files_are_known_when_packed_and_the_advice_works(tmp_path, three, texts, tiny):
    tokbin.build(tmp_path / "out", three, tiny)
    new = write_jsonl(three / "0.jsonl", texts[50:55])
    with fails(tokbin.ResumeError, Code.CANNOT_APPEND, "3 file(s)"):
        tokbin.build(tmp_path / "out", tar(three), append=True)
    assert tokbin.build(tmp_path / "out", new, append=True).stats.n_docs == 5


def test_a_member_beside_its_copy(tmp_path, three, texts, tiny):
    write_jsonl(three / "b.jsonl.gz", texts[10:20])
    with fails(tokbin.TokbinError, Code.STRICT, "in.tar/b.jsonl.gz"):
        tokbin.build(tmp_path / "out", tar(three), tiny, strict=True)


@pytest.mark.parametrize("valid", [None, 0.3])
@pytest.mark.parametrize("part", [slice(60), slice(30, 90), slice(20, 25), slice(3, 60, 5)])
def test_a_copy_that_starts_elsewhere(tmp_path, texts, tiny, part, valid):
    inputs = [write_jsonl(tmp_path / "a.jsonl", texts[1:60]), write_jsonl(tmp_path / "b.jsonl", texts[part])]
    settings = {"valid": valid, "shard_size": "2K", "strict": True}
    with fails(tokbin.TokbinError, Code.STRICT, "b.jsonl", "--overwrite"):
        tokbin.build(tmp_path / "out", inputs, tiny, **settings)
    tokbin.build(tmp_path / "out", inputs[0], tiny, overwrite=True, **settings)
    with fails(tokbin.ResumeError, Code.CANNOT_APPEND, "b.jsonl repeats"):
        tokbin.build(tmp_path / "out", inputs[1], append=True)


def test_the_file_of_another_split(tmp_path, three, tiny):
    tokbin.build(tmp_path / "out", three / "a.jsonl", tiny)
    tokbin.build(tmp_path / "out", three / "b.jsonl", tiny, split="valid")
    with fails(tokbin.ResumeError, Code.CANNOT_APPEND, "b.jsonl repeats"):
        tokbin.build(tmp_path / "out", three / "b.jsonl", append=True)


def test_boilerplate_and_a_file_that_repeats_itself_are_no_copies(tmp_path, texts, tiny):
    for at in (20, 40, 60):
        write_jsonl(tmp_path / f"in/{at}.jsonl", [*texts[:4], *texts[at : at + 20]] * 2 + ["same"] * 20)
        tokbin.build(tmp_path / "out", tmp_path / "in", tiny, append=True, strict=True)
    assert tokbin.build(tmp_path / "all", tmp_path / "in", tiny, strict=True).stats.n_docs == 204


def test_a_text_beside_its_compressed_copy(tmp_path, tiny):
    write_bytes(tmp_path / "in/book.txt", b"A book.")
    (tmp_path / "in/book.txt.gz").write_bytes(gzip.compress(b"A book."))
    with fails(tokbin.TokbinError, Code.STRICT, "book.txt.gz"):
        tokbin.build(tmp_path / "out", tmp_path / "in", tiny, strict=True)


@pytest.mark.parametrize("zeroed", [False, True])
def test_appending_a_copy_to_a_damaged_source(tmp_path, three, tiny, zeroed):
    tokbin.build(tmp_path / "out", three, tiny)
    data = (shard := min((tmp_path / "out").rglob("*.bin"))).read_bytes()
    shard.write_bytes(bytes(len(data)) if zeroed else bytes([data[0] ^ 1]) + data[1:])
    with pytest.raises(tokbin.IntegrityError, match="SHA-256"):
        tokbin.build(tmp_path / "out", shutil.copytree(three, tmp_path / "copy"), append=True)


def test_other_ids_are_not_up_to_date(tmp_path, texts, tiny):
    def write(name, word):
        lines = (json.dumps({"text": text, "id": f"{word}{n}"}) for n, text in enumerate(texts[:20]))
        return write_bytes(tmp_path / name, "\n".join(lines).encode())

    out, settings = tmp_path / "out", {"id_field": "id", "valid": 0.3, "strict": True}
    tokbin.build(out, write("a.jsonl", "old"), tiny, **settings)
    assert not tokbin.build(out, write("b.jsonl", "old"), tiny, **settings).changed
    with pytest.raises(tokbin.SourceExistsError):
        tokbin.build(out, write("c.jsonl", "new"), tiny, **settings)
    with fails(tokbin.TokbinError, Code.STRICT, "other ids"):
        tokbin.build(out, tmp_path / "c.jsonl", append=True, strict=True)
