"""Opens a source in this process. Prints the seconds, the milliseconds to order step 10^6, and peak bytes."""

import sys
import time

began = time.perf_counter()

import tokbin  # noqa: E402 - its import is part of opening

source = tokbin.read_source(sys.argv[1])
loader = tokbin.Loader(source, block_size=4096, batch_size=1024)
opened = time.perf_counter()
loader._order.rows(range(10**6, 10**6 + 1), range(1024))  # the shards do not exist, so no batch can be read
ordered = time.perf_counter()
with open("/proc/self/status") as status:  # ru_maxrss would start at the parent's size
    [peak_kib] = [line.split()[1] for line in status if line.startswith("VmHWM")]
print(opened - began, (ordered - opened) * 1e3, int(peak_kib) * 1024)
