"""Measures real servers on a trace with one system prompt, under clients of 0.1 and of this build.

usage: build/venv/bin/python tests/support/hot_fork_figures.py TRACE [--servers N] [--requests N]

docs/placement.md has the results. It fails if this build misses its bound.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from cluster_figures import over_mean, read_trace
from clusters import Fleet, list_of
from release import released_program
from servers import LAYOUTS, program

HEAD_BLOCKS = 40
HEAD_TOKENS = HEAD_BLOCKS * 512
REQUESTS_PER_CLIENT = 500


def processor_ns(member):
    tasks = Path(f"/proc/{member.process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def measure(bench, servers, requests):
    served = 0
    with Fleet() as fleet:
        members = fleet.members(servers, ram="4MiB")
        idle_ns = list(map(processor_ns, members))
        for first in range(0, len(requests), REQUESTS_PER_CLIENT):
            with tempfile.NamedTemporaryFile("w") as trace:
                part = requests[first : first + REQUESTS_PER_CLIENT]
                trace.writelines(json.dumps(request) + "\n" for request in part)
                trace.flush()
                command = [bench, "--server", list_of(members), "--json", "replay", trace.name]
                command += ["--layout", LAYOUTS / "trace-small.json", "--interval=8"]
                served += json.loads(subprocess.check_output(command))["served_tokens"]
        busy_ns = [processor_ns(one) - idle for one, idle in zip(members, idle_ns, strict=True)]
        statuses = [one["status"] for one in fleet.connect(list_of(members)).members()]
    heads = HEAD_TOKENS * len(requests)
    return {
        "hit": 100 * (served - heads) / (sum(one["input_length"] for one in requests) - heads),
        "most_served": over_mean([status["counters"]["get_bytes"] for status in statuses]),
        "most_processor": over_mean(busy_ns),
        "most_processor_ms_per_request": max(busy_ns) / 1e6 / len(requests),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trace", type=Path)
    parser.add_argument("--servers", type=int, default=64)
    parser.add_argument("--requests", type=int, default=3000)
    options = parser.parse_args()
    requests = read_trace(options.trace, HEAD_BLOCKS)[: options.requests]
    before = measure(released_program("cairn-bench"), options.servers, requests)
    after = measure(program("cairn-bench"), options.servers, requests)
    print(json.dumps({"0.1": before, "now": after}))
    is_met = after["most_served"] <= 3 and after["hit"] >= before["hit"] - 0.5
    return 0 if is_met else "A figure misses its bound."


if __name__ == "__main__":
    sys.exit(main())
