"""tokbin's reader alone, on one file with the given settings. Prints the seconds that it took."""

import json
import sys
import time

from tokbin.format.settings import Settings
from tokbin.inputs.reader import FilePart, read_part
from tokbin.storage import locate


def main(path: str, settings: Settings) -> None:
    location = locate(path)
    entry = location.stat()
    part = FilePart(location, entry.size, entry.version, 0, entry.size)
    next(read_part(part, settings))  # imports the reader
    started = time.perf_counter()
    for _ in read_part(part, settings):
        pass
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(sys.argv[1], Settings.given(json.loads(sys.argv[2])))
