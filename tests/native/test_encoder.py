"""The encoder's arguments, output layout and memory."""

import mmap
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tokbin import native

pytestmark = pytest.mark.usefixtures("each_instruction_set")


@pytest.fixture
def encoder(gpt2_pair):
    return gpt2_pair.engine.encoder(np.dtype(np.uint16), None, None)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
@pytest.mark.parametrize(("bos", "eos"), [(None, None), (0, None), (None, 0), (65535, 50256)])
def test_bos_and_eos_surround_each_document(gpt2_pair, buffers, dtype, bos, eos):
    texts = ["", "Hello world", *[""] * 600, "word " * 500, *["\x01"] * 600, ""]
    expected = [
        [token for token in (bos, *ids, eos) if token is not None] for ids in gpt2_pair.expected(texts)
    ]
    ids, ends = gpt2_pair.engine.encoder(dtype, bos, eos).encode(*buffers(texts))
    assert (ids.dtype, ends.dtype) == (dtype, np.int64)
    assert [part.tolist() for part in np.split(ids, ends)] == [*expected, []]


def test_batches_without_text(gpt2_pair, buffers):
    encoder = gpt2_pair.engine.encoder(np.uint16, 1, 2)
    assert [part.tolist() for part in encoder.encode(*buffers([]))] == [[], []]
    assert [part.tolist() for part in encoder.encode(*buffers(["", ""]))] == [[1, 2, 1, 2], [2, 4]]


@pytest.mark.parametrize("offset_dtype", [np.int32, np.int64])
def test_a_slice_of_an_array(gpt2_pair, encoder, buffers, offset_dtype):
    data, offsets = buffers([b"\xffab", "cd", "éf", b"gh\xff"], offset_dtype)
    ids, ends = encoder.encode(data, offsets[1:-1])
    assert [part.tolist() for part in np.split(ids, ends[:-1])] == gpt2_pair.expected(["cd", "éf"])


def test_nothing_outside_the_data_is_read(gpt2_pair, encoder, tmp_path):
    # Reading a mapped page that lies past the end of its file kills the process.
    path = tmp_path / "text"
    path.write_bytes(bytes(2 * mmap.PAGESIZE))
    page = np.memmap(path, np.uint8, "r+")[: mmap.PAGESIZE]
    with path.open("r+b") as file:
        file.truncate(mmap.PAGESIZE)
    for text in [
        lead * size + end for lead in "a中" for size in range(70) for end in ("", "'", "'l", " ", "😀")
    ]:
        start = len(page) - len(text.encode())
        page[start:] = list(text.encode())
        ids, _ = encoder.encode(page, np.array([start, len(page)]))
        assert [ids.tolist()] == gpt2_pair.expected([text])


@pytest.mark.parametrize(
    "offsets", [[], [-1, 2], [0, 6], [6], [3, 2], [0, 4, 2, 5], [0, 2**62], [0, 2**40, 5]]
)
def test_bad_offsets(encoder, buffers, offsets):
    data, _ = buffers(["hello"])
    for function in (encoder.encode, native.first_invalid_utf8):
        with pytest.raises(ValueError, match="offsets must"):
            function(data, np.array(offsets, np.int64))


def test_arrays_of_the_wrong_kind(encoder, buffers):
    data, offsets = buffers(["ab", "cd"])
    with pytest.raises(ValueError, match="int32 or int64"):
        encoder.encode(data, offsets.astype(np.float64))
    for arguments in [(data.astype(np.uint16), offsets), (data[::2], offsets[:2]), (data, offsets[::2])]:
        with pytest.raises(TypeError):
            encoder.encode(*arguments)


@pytest.mark.parametrize(("dtype", "eos"), [(np.int32, 0), (np.uint8, 0), (">u2", 0), (np.uint16, 65536)])
def test_unusable_widths(gpt2_pair, dtype, eos):
    with pytest.raises(ValueError, match="uint16"):
        gpt2_pair.engine.encoder(dtype, None, eos)


def test_the_buffer_is_reused_unless_it_is_outsize(encoder, buffers):
    usual = weakref.ref(encoder.encode(*buffers(["a b"]))[0].base)
    outsize = weakref.ref(encoder.encode(*buffers([" the" * 9_000_000]))[0].base)
    assert outsize() is None
    assert encoder.encode(*buffers(["c d"]))[0].base is usual()


def test_threads_share_an_engine(gpt2_pair, buffers):
    def encode(text):
        return gpt2_pair.engine.encoder(np.uint16, None, None).encode(*buffers([text] * 200))[0].tolist()

    texts = [" ".join(map(hex, range(start, start + 500))) for start in range(0, 4000, 1000)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(encode, texts)) == [ids * 200 for ids in gpt2_pair.expected(texts)]


def test_the_portable_path_can_be_forced(encoder, monkeypatch):
    monkeypatch.setenv("TOKBIN_KERNEL", "portable")
    assert native.instruction_set() == "portable"
