import os
from dataclasses import replace

import numpy as np
from support import documents, upload

from tests.export.exports import flat
from tokbin import export_source
from tokbin.format.meta import read_meta
from tokbin.storage import locate


def test_nanogpt_has_a_file_a_split(web, tmp_path, cli):
    result = cli("export", web, tmp_path, "--format", "nanogpt", "--strict")["result"]
    assert (result["files"], result["n_docs"]) == (["train.bin", "val.bin"], 160)
    assert sorted(os.listdir(tmp_path)) == ["tokbin-export.json", "train.bin", "val.bin"]
    assert np.fromfile(tmp_path / "train.bin", "<u2").tolist() == flat(documents(web))
    assert (tmp_path / "val.bin").samefile(*web.glob("*/valid-*.bin"))


def test_wide_storage_is_narrowed_where_the_ids_fit(web, tmp_path):
    copy = tmp_path / "web"
    meta = read_meta(locate(upload(web, copy)))
    for path in copy.glob("*/*.bin"):
        np.fromfile(path, "<u2").astype("<u4").tofile(path)
    (copy / "meta.json").write_bytes(
        replace(meta, vocabulary=replace(meta.vocabulary, dtype="uint32")).to_bytes()
    )
    export_source(copy, tmp_path / "out", "nanogpt")
    assert np.fromfile(tmp_path / "out/val.bin", "<u2").tolist() == flat(documents(web, "valid"))
