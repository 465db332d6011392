import numpy as np
import pytest
from support import documents, fails, stored_files, upload

from tests.export.exports import flat
from tokbin import export_source
from tokbin.errors import Code, IntegrityError


def datatrove_documents(folder, dtype="<u2"):
    return [
        part.tolist()
        for path in sorted(folder.glob("*.ds"))
        for part in np.split(np.fromfile(path, dtype), np.fromfile(f"{path}.index", "<i8"))[:-1]
    ]


def test_a_shuffle_moves_whole_documents_across_shards_by_its_seed(web, tmp_path):
    for name, seed in {"a": 0, "b": 0, "c": 1}.items():
        export_source(web, tmp_path / name, "datatrove", shuffle=seed)
    assert stored_files(tmp_path / "a") == stored_files(tmp_path / "b")
    first, other = (datatrove_documents(tmp_path / name / "train") for name in "ac")
    original = documents(web)
    assert first != other and sorted(first) == sorted(other) == sorted(original)
    assert abs(np.corrcoef(range(150), list(map(original.index, first)))[0, 1]) < 0.3
    export_source(web, tmp_path / "d", "nanogpt", shuffle=0)
    assert np.fromfile(tmp_path / "d/train.bin", "<u2").tolist() == flat(first)


@pytest.mark.parametrize(
    ("kind", "damage"), [("bin", lambda data: data[:-2]), ("ends", lambda data: data[::-1])]
)
def test_a_damaged_source_leaves_nothing(web, tmp_path, kind, damage):
    path = max(upload(web, tmp_path / "web").glob(f"*/train-*.{kind}"))
    path.write_bytes(damage(path.read_bytes()))
    with fails(IntegrityError, Code.DAMAGED_FILE, path.name):
        export_source(tmp_path / "web", tmp_path / "out", "megatron")
    assert not stored_files(tmp_path / "out")
