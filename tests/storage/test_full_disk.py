import json
import subprocess
import sys

import pytest
from support import make_texts, shard_hashes, write_jsonl

import tokbin
from tokbin.errors import Code

LIMITED = """
import resource, sys
from tokbin.__main__ import main

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop(1)),) * 2)
main()
"""


# The larger limit is met by the thread that writes whole chunks; the smaller, on commit.
@pytest.mark.parametrize(("limit", "n_letters"), [(100_000, 100_000), (1 << 20, 3 << 20)])
def test_a_full_disk_stops_cleanly_and_the_build_resumes(tmp_path, tiny, limit, n_letters):
    path = write_jsonl(tmp_path / "a.jsonl", [*make_texts(100), "Q " * (n_letters // 2), "last"])
    out = tmp_path / "out"
    arguments = ["build", out, "--from", path, "--tokenizer", tiny, "--shard-size", "4K", "--json"]
    run = subprocess.run(
        [sys.executable, "-c", LIMITED, str(limit), *arguments], capture_output=True, check=False
    )
    assert (run.returncode, json.loads(run.stdout)["error"]["code"]) == (1, Code.DISK_FULL)
    assert b"Traceback" not in run.stderr
    assert not [*out.rglob(".*"), *out.glob("meta.json")]
    kept = {file: file.stat().st_mtime_ns for file in out.rglob("train-*-00.bin")}
    assert kept

    for target in (out, tmp_path / "roomy"):
        tokbin.build(target, path, tiny, shard_size="4K")
    assert shard_hashes(out) == shard_hashes(tmp_path / "roomy")
    assert kept == {file: file.stat().st_mtime_ns for file in kept}
