import zlib

import numpy as np
import pytest

from tokbin import native
from tokbin.native.strings import Strings, chosen_stretches


@pytest.fixture(params=["best", "portable", "no kernel"])
def each_path(request, monkeypatch):
    if request.param == "no kernel":
        monkeypatch.setattr(native, "AVAILABLE", False)
    else:
        monkeypatch.setenv("TOKBIN_KERNEL", request.param)


@pytest.mark.parametrize("width", [np.int32, np.int64])
def test_each_crc_is_that_of_zlib(each_path, width):
    random = np.random.default_rng(0)
    items = [random.bytes(length) for length in [3, *range(300), 70_001]]
    joined = Strings.of(items)
    strings = Strings(joined.data, joined.offsets.astype(width)).between(1, len(items))
    assert strings.crcs().tolist() == list(map(zlib.crc32, items[1:]))
    assert Strings.of([]).crcs().tolist() == []


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_chosen_stretches_are_joined_in_order(each_path, dtype, share):
    random = np.random.default_rng(0)
    offsets, mask = np.cumsum(random.integers(0, 5, 101)), random.random(100) < share
    values = random.integers(0, np.iinfo(dtype).max, offsets[-1], dtype)
    expected = values[offsets[0] :][np.repeat(mask, np.diff(offsets))]
    np.testing.assert_array_equal(chosen_stretches(values, offsets, mask), expected, strict=True)


def test_a_stretch_outside_the_values_is_refused():
    with pytest.raises(ValueError, match="inside data"):
        chosen_stretches(np.zeros(4, np.uint16), np.array([2, 5]), np.array([True]))
