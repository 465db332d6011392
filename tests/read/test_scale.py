"""Sources too big or too many to build: their shards are written directly."""

import subprocess
import sys

import numpy as np
import pytest

import tokbin
from tokbin.format.meta import Meta, PublishedBuild, SplitColumns, Vocabulary


def make_source(folder, tokens):
    """One document a shard. Gives the shards' paths, for the caller to fill."""
    shards, n = [f"{unit:05d}-00" for unit in range(len(tokens))], len(tokens)
    build = PublishedBuild("0" * 16, "", shards, shards, [0] * n, {"train": SplitColumns(tokens, [1] * n)})
    (folder / build.name).mkdir(parents=True)
    (folder / "meta.json").write_bytes(Meta(Vocabulary("", "", 9999, "uint16", 0, None), [build]).to_bytes())
    for shard, count in zip(shards, tokens, strict=True):
        np.array([count], "<u8").tofile(folder / build.name / f"train-{shard}.ends")
    return [folder / build.name / f"train-{shard}.bin" for shard in shards]


LIGHT_READER = """
import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

class OnlyNumpy:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {"numpy", "tokbin", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyNumpy())
import numpy as np, tokbin, tokbin.read.files

tokbin.read.files.MOST_MAPS = 1000
for mmap in (True, False):
    source = tokbin.read_source(sys.argv[1] + "/web", mmap=mmap)
    assert (source[:] == np.repeat(np.arange(5000), 4)).all()
    mix = tokbin.Mixture(sys.argv[1], {"web": 1}, mmap=mmap)
    assert mix.batch(500, 9, np.random.default_rng(0)).shape == (500, 9)
    for batch in tokbin.Loader(mix, 8, 100, total_steps=25):
        assert (batch.positions == [0, 1, 2, 3] * 2).all() and (batch.tokens[:, 0] == batch.starts // 4).all()
    assert mmap <= open("/proc/self/maps").read().count("/train-") <= 1000
"""


def test_5000_shards_read_with_64_descriptors_and_no_package_but_numpy(tmp_path):
    for number, path in enumerate(make_source(tmp_path / "web", [4] * 5000)):
        np.full(4, number, "<u2").tofile(path)
    subprocess.run([sys.executable, "-c", LIGHT_READER, tmp_path], check=True)


@pytest.mark.parametrize("mmap", [True, False])
def test_offsets_past_2_to_the_32(tmp_path, mmap):
    size = 2**32 + 10
    for number, path in enumerate(make_source(tmp_path / "web", [size, size]), 1):
        with path.open("wb") as file:  # sparse
            file.write(np.uint16(number).tobytes())
            file.seek(2 * size - 2)
            file.write(np.uint16(10 * number).tobytes())
    source = tokbin.read_source(tmp_path / "web", mmap=mmap)
    assert (len(source), source[-1]) == (2 * size, 20)
    assert source.window(np.uint64(size - 2), np.int32(4)).tolist() == [0, 10, 2, 0]
    loader = tokbin.Loader(source, np.int32(8), np.int32(2), shuffle=False)
    batch = loader.batch(np.int32(2**28))
    assert batch.tokens[1].tolist() == [0, 10, 2, 0, 0, 0, 0, 0, 0]
    assert batch.cu_seqlens.tolist() == [0, 8, 10, 16]
