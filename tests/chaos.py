"""A several-node Ray cluster on loopback, and a build on it during which things die."""

import os
import random
import signal
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

import psutil
import ray
from fault_proxy import FaultProxy
from ray.cluster_utils import Cluster

import tokbin
from tokbin.jobs.job import Report
from tokbin.jobs.pool import Event
from tokbin.jobs.ray_executor import RayExecutor
from tokbin.jobs.ray_setup import environment

SIZES = {"unit_size": "64K", "shard_size": "32K"}
QUICK_TO_MISS_A_NODE = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 4,
}


class Nodes:
    """A head without CPUs, as the cluster files make it."""

    def __init__(self):
        head = {"num_cpus": 0, "include_dashboard": False, "_system_config": QUICK_TO_MISS_A_NODE}
        self.cluster = Cluster(initialize_head=True, head_node_args=head | {"object_store_memory": 80 << 20})
        self.workers = []
        ray.init(address=self.cluster.address, logging_level="ERROR", log_to_driver=False)

    def add(self, cpus=1, **variables):
        with environment(variables):
            self.workers.append(
                self.cluster.add_node(num_cpus=cpus, object_store_memory=80 << 20, wait=False)
            )
        return self.workers[-1]

    def processes(self, node):
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        return [raylet, *raylet.children(recursive=True)]

    def remove(self, node):
        self.workers.remove(node)
        signal_all(self.processes(node), signal.SIGKILL)
        self.cluster.remove_node(node, allow_graceful=False)

    def actors(self):
        found = []
        for process in (process for node in self.workers for process in self.processes(node)):
            with suppress(psutil.Error, IndexError):
                if process.cmdline()[0].startswith("ray::Actor"):
                    found.append(process)
        return found

    def close(self):
        for node in list(self.workers):
            self.remove(node)
        ray.shutdown()
        self.cluster.shutdown()


def signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def disturbed_build(nodes, seed, target, inputs, tokenizer):
    """Through a faulty proxy, with two actors and a node killed, and a worker that writes on once given up.

    Gives a count of what happened. There must be CPUs for three workers.
    """
    rng, happened, spared = random.Random(seed), Counter(), []
    harms = sorted((rng.uniform(0.05, 0.6), harm) for harm in ("actor", "actor", "node", "zombie"))
    real_send, real_kill, real_events = RayExecutor.send, ray.kill, RayExecutor.events
    is_zombie_due = False

    def meddle(event):
        nonlocal is_zombie_due
        if isinstance(event, tokbin.Issue):
            happened["retry"] += event.code == "TB-409"
        elif harms and event.done_bytes > harms[0][0] * event.total_bytes and (actors := nodes.actors()):
            harm = harms.pop(0)[1]
            happened[harm] += 1
            if harm == "node":
                nodes.remove(rng.choice(nodes.workers))
                nodes.add(2)
            elif harm == "actor":
                signal_all([rng.choice(actors)], signal.SIGKILL)
            else:
                is_zombie_due = True

    def events(executor, timeout):
        """As when a node is cut off from the head alone: its worker is reported dead, and is not."""
        nonlocal is_zombie_due
        if is_zombie_due and spared:
            is_zombie_due = False
            yield Event(*spared[0], Report(error=tokbin.ExecutionError("TB-406", "cut off", "-", "-")), True)
        yield from real_events(executor, timeout)

    def send(executor, worker, task, seconds):
        real_send(executor, worker, task, seconds)
        if is_zombie_due and not spared:
            spared.append((worker, task))

    with (
        FaultProxy(os.environ["AWS_ENDPOINT_URL"], seed=seed, rate=0.03) as proxy,
        environment({"AWS_ENDPOINT_URL": proxy.url}),
        patch.object(RayExecutor, "send", send),
        patch.object(RayExecutor, "events", events),
        patch.object(
            ray, "kill", lambda actor: None if spared and actor is spared[0][0] else real_kill(actor)
        ),
    ):
        tokbin.build(target, inputs, tokenizer, workers=2, stall_seconds=60, observer=meddle, **SIZES)
        for actor, task in spared:  # and once more, after the build is published
            with suppress(ray.exceptions.RayError):
                happened["late shard"] += sum(bool(ray.get(r).committed) for r in actor.run.remote(task, 1))
            real_kill(actor)
    return happened + Counter({"S3 fault": proxy.injected.total()})
