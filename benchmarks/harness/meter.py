"""Runs a command, and writes its wall seconds, peak bytes and CPU seconds to a file. Arguments: FILE COMMAND.

Linux starts a child's ru_maxrss at its parent's size, so the parent has to be small: this imports little.
"""

import os
import signal
import sys
import time

if __name__ == "__main__":
    path, *command = sys.argv[1:]
    started = time.perf_counter()
    # Python ignores SIGPIPE, which a shell pipeline needs.
    child = os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - started
    with open(path, "w") as figures:
        print(seconds, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime, file=figures)
    exit_code = os.waitstatus_to_exitcode(status)
    sys.exit(exit_code if exit_code >= 0 else 128 - exit_code)
