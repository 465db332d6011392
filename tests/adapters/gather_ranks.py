"""One rank: prints the global inputs of each step, as gathered from all ranks."""

import json
import sys

import torch
import torch.distributed as dist

import tokbin
from tokbin.adapters.torch import batches

dist.init_process_group("gloo")
steps = []
for item in batches(
    tokbin.Loader(tokbin.Mixture.from_config(sys.argv[1]), 16, 4, total_steps=30), num_workers=1
):
    parts = [torch.empty_like(item["inputs"]) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, item["inputs"])
    steps.append(torch.cat(parts).tolist())
dist.destroy_process_group()
print(json.dumps(steps))
