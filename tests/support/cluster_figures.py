"""Measures four servers and an etcd, each in a network namespace, on a trace (docs/placement.md).

usage: build/venv/bin/python tests/support/cluster_figures.py TRACE [--head N] [--interval N]

It fails if a figure misses its bound.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from clusters import IS_ISOLATED, Fleet, Switch, await_present, run_isolated
from prompts import Turn, hybrid
from servers import BUILD, LAYOUTS, PYTHON_PACKAGES, Tool

sys.path.insert(0, str(PYTHON_PACKAGES))
os.environ["CAIRNKV_LIBRARY"] = str(BUILD / "lib" / "libcairn.so")

SERVERS = 4
RAM_MIB = 64  # 16,384 objects of trace-small.json
TRACE_BLOCK = 512
LONG_BLOCKS = 32
LONG_PROMPTS = 100


def read_trace(path, head_blocks):
    head = [-1 - block for block in range(head_blocks)]
    with path.open() as lines:
        return [
            {
                "input_length": request["input_length"] + head_blocks * TRACE_BLOCK,
                "hash_ids": head + request["hash_ids"],
            }
            for request in map(json.loads, lines)
        ]


def replay(address, requests, interval, bench="cairn-bench"):
    with tempfile.NamedTemporaryFile("w") as trace:
        trace.writelines(json.dumps(request) + "\n" for request in requests)
        trace.flush()
        options = "--layout", LAYOUTS / "trace-small.json", "--interval", interval
        return Tool(bench, address).json("replay", trace.name, *options, patience_s=3600)


def over_mean(values):
    return max(values) * len(values) / sum(values)


def measure_hits(switch, requests, interval):
    with Fleet() as fleet:
        single = fleet.member(host=switch.add_host(), ram=f"{RAM_MIB}MiB")
        alone = replay(single.reachable_address(), requests, interval)
        etcd, _ = fleet.in_namespaces(switch, SERVERS, ram=f"{RAM_MIB // SERVERS}MiB")
        together = replay(etcd.url(), requests, interval)
        statuses = [one["status"] for one in fleet.connect(etcd.url()).members()]
    written = sum(status["counters"]["put_bytes"] for status in statuses)
    return {
        "hit_one_server": 100 * alone["token_hit_rate"],
        "hit_cluster": 100 * together["token_hit_rate"],
        "most_held": over_mean([status["ram_bytes"] for status in statuses]),
        "most_served": over_mean([status["counters"]["get_bytes"] for status in statuses]),
        "copied_percent": 100 * (1 - together["stored_bytes"] / written),
        "lookup_ms_one_server": alone["latency_ms"]["lookup"]["p50"],
        "lookup_ms_cluster": together["latency_ms"]["lookup"]["p50"],
    }


class TracePrompt(Turn):
    """A request's blocks, with a snapshot after the head and at the end."""

    def __init__(self, cache, ids, head_blocks):
        self.cache, self.blocks = cache, len(ids)
        self.parts = [(None, head_blocks or 1), (None, len(ids) - (head_blocks or 1))]
        unit = cache.layout["unit_tokens"]
        self.tokens = self.blocks * unit
        self.chain = cache.chain([one % 2**32 for one in ids for _ in range(unit)])


def long_prompts(requests, head_blocks):
    """The last request of each of the last long conversations."""
    by_start = {}
    for request in requests:
        ids = request["hash_ids"][: (request["input_length"] - 1) // TRACE_BLOCK]
        if len(ids) >= head_blocks + LONG_BLOCKS:
            by_start[ids[head_blocks + LONG_BLOCKS - 1]] = ids
    return list(by_start.values())[-LONG_PROMPTS:]


def measure_losses(switch, requests, head_blocks):
    with Fleet() as fleet:
        etcd, members = fleet.in_namespaces(switch, SERVERS, disk="256MiB")
        cache = fleet.connect(etcd.url()).open(hybrid(64))
        prompts = [
            TracePrompt(cache, one, head_blocks) for one in long_prompts(requests, head_blocks)
        ]
        for prompt in prompts:
            prompt.serve()
        cache.flush()

        def whole_percent():
            return 100 * sum(one.restore() == one.tokens for one in prompts) / len(prompts)

        killed, returned = [], []
        for member in members:
            member.kill()
            killed.append(whole_percent())
            member.start()
            await_present(cache.client, SERVERS)
            returned.append(whole_percent())
    return {
        "whole_after_kill": sum(killed) / SERVERS,
        "whole_after_worst_kill": min(killed),
        "whole_after_return": min(returned),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--head", type=int, default=0, help="blocks of a shared system prompt")
    parser.add_argument("--interval", type=int, default=8, help="blocks between snapshots")
    options = parser.parse_args()
    if not IS_ISOLATED:
        return run_isolated(*sys.argv).returncode
    requests = read_trace(options.trace, options.head)
    with Fleet() as fleet:
        switch = fleet.own(Switch())
        figures = measure_hits(switch, requests, options.interval)
        figures |= measure_losses(switch, requests, options.head)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))
    is_met = (
        figures["hit_cluster"] >= figures["hit_one_server"] - 2
        and figures["most_held"] <= 1.2
        and figures["most_served"] <= 1.4
        and figures["whole_after_kill"] >= 70
        and figures["whole_after_return"] == 100
    )
    return 0 if is_met else "A figure misses its bound."


if __name__ == "__main__":
    sys.exit(main())
