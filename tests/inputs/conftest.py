from itertools import pairwise

import pytest
from support import write_bytes

from tokbin.format.run_files import DEFAULT_MAX_RECORD
from tokbin.format.settings import Settings
from tokbin.inputs.discovery import discover
from tokbin.inputs.reader import FilePart, read_part
from tokbin.storage import locate


@pytest.fixture
def read():
    """Reads a file in ranges cut at the given bytes. Gives each place's text, or its reason to be skipped."""

    def call(path, cuts=(), max_record=DEFAULT_MAX_RECORD, **settings):
        location = locate(path)
        entry = location.stat()
        records, before = {}, 0
        for start, stop in pairwise([0, *sorted(set(cuts) - {0, entry.size}), entry.size]):
            end = 0
            for batch in read_part(
                FilePart(location, entry.size, entry.version, start, stop, 0, max_record),
                Settings.given(settings),
            ):
                for index, place in enumerate(batch.places.tolist()):
                    assert before + place not in records
                    [reason, *_] = batch.faults.get(place, ["empty"])
                    records[before + place] = batch.fields[0].at(index).decode() or (reason,)
                end = batch.end
            before += end
        return dict(sorted(records.items()))

    return call


@pytest.fixture
def listed(tmp_path):
    """Writes files, and gives what is found in their folder."""

    def call(files, **settings):
        for name, data in files.items():
            write_bytes(tmp_path / name, data)
        return discover([tmp_path], Settings(**settings), None)

    return call
