import sys

import pytest

from tokbin.write.executors.execution import _wants_ray


@pytest.mark.parametrize(
    ("address", "cpus", "n_bytes", "expected"),
    [
        ("auto", 1, 1, True),
        (None, 9, 1 << 30, True),
        (None, 9, (1 << 30) - 1, False),
        (None, 8, 1 << 40, False),
    ],
)
def test_ray_is_started_only_where_it_repays(monkeypatch, address, cpus, n_bytes, expected):
    if "ray" in sys.modules:
        monkeypatch.setattr(sys.modules["ray"], "is_initialized", lambda: False)
    assert _wants_ray(address, cpus, n_bytes) is expected
