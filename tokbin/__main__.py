"""The `tokbin` program."""

import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from tokbin.cli import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:  # before the command began, or again while it was stopping
        sys.exit(130)


if __name__ == "__main__":
    main()
