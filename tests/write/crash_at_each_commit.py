"""Builds into ROOT/0, ROOT/1, ..., dying without clean-up one commit step later each time."""

import itertools
import os
import sys

import tokbin.write.build
from tokbin.storage.local import LocalPath, _PendingLocalFile
from tokbin.storage.s3 import S3Path
from tokbin.storage.s3_upload import Upload

root, data, tokenizer = sys.argv[1:]


def die_at(fatal_step):
    steps = itertools.count()

    def deadly(method):
        def call(*arguments):
            if next(steps) == fatal_step:
                os._exit(9)
            result = method(*arguments)
            if next(steps) == fatal_step:
                os._exit(9)
            return result

        return call

    _PendingLocalFile.commit, Upload.commit = deadly(_PendingLocalFile.commit), deadly(Upload.commit)
    LocalPath.swap, S3Path.swap = deadly(LocalPath.swap), deadly(S3Path.swap)


for step in itertools.count():
    if (child := os.fork()) == 0:
        die_at(step)
        tokbin.build(f"{root}/{step}", data, tokenizer, workers=1, shard_size=400)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != 9:
        print(step)
        sys.exit(status)
