import struct

import numpy as np
import pytest
from support import documents, fails

from tests.export.exports import build, flat
from tokbin import export_source
from tokbin.errors import Code, CompatibilityError


@pytest.mark.parametrize(
    ("name", "head", "dtype"), [("web", (20240520, 1), "<u2"), ("wide", (20240801, 7), "<u4")]
)
def test_llmc_files_are_even_and_the_delimiter_comes_first(request, tmp_path, name, head, dtype):
    source = request.getfixturevalue(name)
    result = export_source(source, tmp_path, "llmc")
    assert result.files[0] == "web_train_000001.bin"
    assert ("web_val_000000.bin" in result.files) == (name == "web")
    files = [path.read_bytes() for path in sorted(tmp_path.glob("*_train_*"))]
    ids = [np.frombuffer(data[1024:], dtype).tolist() for data in files]
    for data, part in zip(files, ids, strict=True):
        assert struct.unpack("<256i", data[:1024]) == (*head, len(part), *[0] * 253)
        assert 1300 <= len(part) < 2600
    assert len(files) > 1 and flat(ids) == flat(doc[-1:] + doc[:-1] for doc in documents(source))


def test_llmc_keeps_a_bos_and_needs_some_delimiter(tmp_path, tiny):
    source = build(tmp_path, tiny, 5, bos=True, bos_token="<s>")
    (name,) = export_source(source, tmp_path / "out", "llmc").files
    assert np.fromfile(tmp_path / "out" / name, "<u2", offset=1024).tolist() == flat(documents(source))
    with fails(CompatibilityError, Code.CANNOT_EXPORT, "delimiter"):
        export_source(build(tmp_path / "bare", tiny, 5, eos=False), tmp_path / "other", "llmc")
