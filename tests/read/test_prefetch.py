import shutil

from support import fails

import tokbin
from tokbin import Loader
from tokbin.errors import Code


def test_reading_ahead_is_bounded_and_reports_damage_at_its_own_step(corpus, tmp_path, monkeypatch):
    source = tokbin.read_source(shutil.copytree(corpus / "web", tmp_path / "web"), mmap=False)
    (lost := sorted(tmp_path.glob("web/*/*.bin"))[-1]).unlink()
    whole, read = source.stream.rows, []
    monkeypatch.setattr(
        source.stream, "rows", lambda starts, n: (read.append(len(starts)), whole(starts, n))[1]
    )
    loader = Loader(source, 32, 1, shuffle=False, prefetch_bytes=66 * 3 * 50)
    with fails(tokbin.IntegrityError, Code.DAMAGED_FILE, lost):
        list(loader)
    assert max(read) == 50
    assert loader.step == (source.stream.starts[source.stream.file_of(len(source) - 1)] - 1) // 32
