"""Measures what a drain costs under a replay's load, on four servers (docs/maintenance.md).

usage: build/venv/bin/python tests/support/drain_figures.py TRACE [--released]

It fails if the drain costs a point of hit rate, or if a request fails beside it.
"""

import argparse
import concurrent.futures
import json
import sys
from pathlib import Path

from cluster_figures import SERVERS, read_trace, replay
from clusters import IS_ISOLATED, Fleet, Switch, await_present, run_isolated
from release import released_program
from servers import Tool

INTERVAL = 8


def sum_counter(client, name):
    return client.status()["counters"][name]


def measure(switch, requests, options, event):
    with Fleet() as fleet, concurrent.futures.ThreadPoolExecutor() as pool:
        etcd, members = fleet.in_namespaces(switch, SERVERS, ram=options.ram)
        await_present(fleet.connect(etcd.url()), SERVERS)
        replay(etcd.url(), requests[: options.warm], INTERVAL, options.bench)
        clients = [fleet.connect(member.reachable_address()) for member in members]
        # The fullest member has the most to lose.
        leaver = max(range(SERVERS), key=lambda index: clients[index].status()["ram_bytes"])
        figures = {}
        if event == "stop":
            members[leaver].stop()
        rest = requests[options.warm : options.warm + options.measure]
        replaying = pool.submit(replay, etcd.url(), rest, INTERVAL, options.bench)
        if event == "drain":
            command = "drain", members[leaver].reachable_address(), "--rate", options.rate
            drained = Tool("cairnctl", etcd.url()).json(*command, patience_s=3600)
            lookups = sum(sum_counter(client, "lookups") for client in clients)
            members[leaver].stop()
            figures["copied_mib"] = drained["copied_bytes"] / 2**20
            figures["retired_at_request"] = lookups - options.warm
        result = replaying.result()
        del clients[leaver]
        return figures | {
            "hit": 100 * result["token_hit_rate"],
            "failed": result["failed_loads"] + result["failed_stores"],
            "evictions": sum(sum_counter(client, "ram_evictions") for client in clients),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--warm", type=int, default=2000, help="requests before the member leaves")
    parser.add_argument("--measure", type=int, default=1000, help="requests after that")
    parser.add_argument("--ram", default="256MiB", help="of each server")
    parser.add_argument("--rate", default="64MiB", help="of the drain")
    parser.add_argument("--released", action="store_true", help="replay with release 0.1")
    options = parser.parse_args()
    options.bench = released_program("cairn-bench") if options.released else "cairn-bench"
    if not IS_ISOLATED:
        return run_isolated(*sys.argv).returncode
    requests = read_trace(options.trace, 0)
    figures = {}
    with Fleet() as fleet:
        switch = fleet.own(Switch())
        for event in "nothing", "drain", "stop":
            figures[event] = measure(switch, requests, options, event)
            print(event, json.dumps({name: round(one, 2) for name, one in figures[event].items()}))
    drain = figures["drain"]
    is_met = drain["hit"] > figures["nothing"]["hit"] - 1 and drain["failed"] == 0
    return 0 if is_met else "A figure misses its bound."


if __name__ == "__main__":
    sys.exit(main())
