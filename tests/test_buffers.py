import numpy as np
import pytest

from tokbin import buffers
from tokbin.native import json_lines


@pytest.fixture(autouse=True)
def empty_pool():
    buffers.free_idle()


@pytest.mark.parametrize("size", [1, 2 << 20, (2 << 20) + 1, 64 << 20])
def test_a_buffer_is_used_again_from_its_start(size):
    buffer = buffers.take(size)
    buffer.write(b"left over")
    assert len(buffer) >= size and buffers.take(size) is not buffer
    buffers.give_back(buffer)
    assert buffers.take(size) is buffer and buffer.tell() == 0


def test_a_huge_buffer_is_not_kept():
    buffer = buffers.take(100 << 20)
    buffers.give_back(buffer)
    assert len(buffer) == 100 << 20 and buffers.take(100 << 20) is not buffer


def test_texts_keep_their_buffer_while_any_view_of_them_lives():
    def scan(text):
        line = b'{"text": "%s"}\n' % text.ljust(buffers.PAGE_BYTES) + bytes(json_lines.PADDING)
        return json_lines.scan(np.frombuffer(line, np.uint8), "text")[0]

    view = scan(b"first")[:9][:5].data
    address = np.asarray(view).ctypes.data
    second = scan(b"other")
    assert bytes(view) == b"first"
    del view
    assert scan(b"third").ctypes.data == address != second.ctypes.data


def test_small_batches_take_no_huge_page_each(monkeypatch):
    monkeypatch.setattr(buffers, "take", lambda size: pytest.fail("a buffer was taken"))
    line = b'{"text": "small"}\n' + bytes(json_lines.PADDING)
    texts, offsets, *_ = json_lines.scan(np.frombuffer(line, np.uint8), "text")
    assert bytes(texts[: offsets[1]]) == b"small"
