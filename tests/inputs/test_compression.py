import random
import subprocess
import sys

import pytest
from support import COMPRESSORS, fails, make_texts, write_bytes, write_jsonl, zstd

from tokbin import DataError
from tokbin.errors import Code

each_codec = pytest.mark.parametrize("name", [f"a.jsonl{suffix}" for suffix in COMPRESSORS])


@each_codec
def test_a_file_cut_anywhere_is_an_error(tmp_path, read, name):
    path = write_jsonl(tmp_path / name, make_texts(5))
    member = path.read_bytes()
    for size in {*range(2 * len(member))} - {len(member)}:
        path.unlink(missing_ok=True)  # ext4 flushes a file that is written over
        path.write_bytes((member * 2)[:size])
        with pytest.raises(DataError) as raised:
            read(path)
        assert raised.value.code == Code.TRUNCATED_INPUT or size > len(member)


@each_codec
def test_all_members_are_read_and_rubbish_after_them_is_an_error(tmp_path, read, name):
    path = write_jsonl(tmp_path / name, ["a"])
    path.write_bytes(path.read_bytes() + COMPRESSORS[path.suffix](b"") + path.read_bytes())
    assert read(path) == {0: "a", 1: "a"}
    path.write_bytes(path.read_bytes() + b"not a further member")
    with fails(DataError, Code.UNREADABLE_INPUT, path):
        read(path)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.bz2", "a.jsonl.xz"])
def test_a_flipped_bit_never_changes_the_text(tmp_path, read, name):
    path = write_jsonl(tmp_path / name, make_texts(5))
    whole, rng = path.read_bytes(), random.Random(0)
    expected = read(path)
    for at in range(10, len(whole)):
        path.unlink()
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :])
        try:
            assert read(path) == expected
        except DataError as error:
            assert error.code in (Code.UNREADABLE_INPUT, Code.TRUNCATED_INPUT, Code.WRONG_ENCODING)


def test_zstd_with_the_longest_window(tmp_path, read):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    frame = compressor.compress(b'{"text": "a"}\n') + compressor.flush()
    with pytest.raises(zstd.ZstdError, match="too much memory"):
        zstd.decompress(frame)
    (tmp_path / "a.jsonl.zst").write_bytes(frame)
    assert read(tmp_path / "a.jsonl.zst") == {0: "a"}


def test_padding_after_xz(tmp_path, read):
    path = write_jsonl(tmp_path / "a.jsonl.xz", ["a"])
    path.write_bytes((path.read_bytes() + bytes(8)) * 2)
    assert read(path) == {0: "a", 1: "a"}


def test_a_plain_file_under_a_compressed_name(tmp_path, read):
    write_bytes(tmp_path / "a.txt", b"hi").rename(tmp_path / "a.txt.gz")
    assert read(tmp_path / "a.txt.gz") == {0: "hi"}


PEAK_WHILE_REFUSING = """
import re, sys, tokbin
from tokbin.format.settings import Settings
from tokbin.inputs.reader import FilePart, read_part
from tokbin.storage import locate
for location in map(locate, sys.argv[1:]):
    size, version = location.stat().size, location.stat().version
    try:
        list(read_part(FilePart(location, size, version, 0, size, 0, 8 << 20), Settings()))
    except tokbin.DataError as error:
        print(error.code)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_gigabytes_without_a_newline_are_refused_in_little_memory(tmp_path):
    endless = zstd.compress(b"a" * 10**7) * 1000
    starts = {"a.jsonl.zst": b'{"text": "', "a.json.zst": b'[{"text": "', "a.txt.zst": b"a"}
    for name, start in starts.items():
        (tmp_path / name).write_bytes(zstd.compress(start) + endless)
    command = [sys.executable, "-c", PEAK_WHILE_REFUSING, *starts]
    *codes, peak_kib = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert codes == [Code.RECORD_TOO_LONG] * 3
    assert int(peak_kib) < 200_000
