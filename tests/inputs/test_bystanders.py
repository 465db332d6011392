import pytest

from tokbin.format.settings import Settings
from tokbin.inputs.discovery import discover


@pytest.mark.parametrize("settings", [{}, {"format": "json"}])
def test_what_tools_leave_beside_the_data_is_left_out(tmp_path, listed, settings):
    beside = [
        "README.md",
        "_SUCCESS",
        "_delta_log/0.json",
        "_temporary/0/a.json",
        "a.json.crc",
        "a_stats.json",
    ]
    beside += ["cache-0123456789abcdef.arrow", "dataset_dict.json", "dataset_info.json", "state.json"]
    data = ["_a.JSON", "c4-train.00000-of-01024.json.gz", "real-estate.json"]
    inputs = listed(dict.fromkeys(beside + data, b"x"), **settings)
    assert [file.name for file in inputs.files] == data
    assert sum(issue.count for issue in inputs.issues) == len(beside)
    assert len(discover([tmp_path / "state.json"], Settings(**settings), None).files) == 1


def test_a_file_named_like_metadata_is_data_if_it_is_alone(listed):
    assert len(listed({"metadata.json": b"x"}).files) == 1


def test_data_with_a_suspect_name_is_read(listed):
    data = ["Notice to Quit.txt", "high_school_statistics.json", "license-plates.txt", "mix.json"]
    beside = ["DATASET_README.txt", "LICENSE.txt", "md5sums.txt"]
    inputs = listed(dict.fromkeys(data + beside, b'{"text": "a"}') | {"stats.json": b'{"n": 1}'})
    assert [file.name for file in inputs.files] == data
    assert inputs.issues[-1].message.startswith("reading files of several formats: 2 text (Notice")
