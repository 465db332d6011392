"""The `tokbin` program."""

import gc
import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would set a thread spinning on each core
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    try:
        from tokbin.cli import run

        status = run(sys.argv[1:])
        gc.freeze()  # nor is there anything to collect on the way out
        sys.exit(status)
    except KeyboardInterrupt:  # before the command began, or again while it was stopping
        sys.exit(130)


if __name__ == "__main__":
    main()
