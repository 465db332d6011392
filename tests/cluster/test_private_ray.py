"""A whole build on a Ray that tokbin starts. `make test-oldest-ray` runs it on the oldest that is allowed."""

import json
import subprocess

from support import TOKBIN, documents, expected_ids


def test_a_build_starts_a_ray_and_runs_on_it(tmp_path, data, texts, tiny):
    options = [
        "--from",
        data,
        "--tokenizer",
        tiny,
        "--unit-size=16K",
        "--executor=ray",
        "--workers=2",
        "--json",
    ]
    printed = subprocess.check_output([*TOKBIN, "build", tmp_path / "web", *options], timeout=180)
    assert json.loads(printed)["result"]["executor"] == "ray"
    assert documents(tmp_path / "web") == expected_ids(tiny, texts)
