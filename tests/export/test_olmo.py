import csv
import gzip

import numpy as np
import pytest
from support import documents

from tokbin import export_source


@pytest.mark.parametrize("shuffle", [None, 3])
def test_olmo_rows_lead_back_to_the_documents(web, tmp_path, shuffle):
    export_source(web, tmp_path, "olmo", shuffle=shuffle)
    found = {}
    for path in tmp_path.glob("train/*.npy"):
        with gzip.open(path.with_suffix(".csv.gz"), "rt") as file:
            for start, end, number, name, _ in csv.reader(file):
                found[int(number)] = np.fromfile(path, "<u2")[int(start) : int(end)].tolist()
                assert name == "web"
    assert found == dict(enumerate(documents(web)))
