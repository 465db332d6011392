import sys

import pytest

from tokbin.format.plan import InputFile
from tokbin.write.executors.execution import _wants_ray


@pytest.mark.parametrize(
    ("address", "cpus", "n_bytes", "file_size", "expected"),
    [
        ("auto", 1, 1, 1, True),
        (None, 9, 1 << 30, 1 << 20, True),
        (None, 9, (1 << 30) - 1, 1 << 20, False),
        (None, 8, 1 << 40, 1 << 20, False),
        (None, 2, 1 << 30, 4096, True),
        (None, 1, 1 << 30, 4096, False),
    ],
)
def test_ray_is_started_only_where_it_repays(monkeypatch, address, cpus, n_bytes, file_size, expected):
    if "ray" in sys.modules:
        monkeypatch.setattr(sys.modules["ray"], "is_initialized", lambda: False)
    assert _wants_ray(address, cpus, n_bytes, [InputFile(0, "a", file_size, "")] * 3) is expected
