"""Times L2 adapters on one prompt, as LMCache's controllers call them, and checks every byte."""

import argparse
import contextlib
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict

os.environ.setdefault("LMCACHE_LOG_LEVEL", "ERROR")

import torch
from cairnkv._lmcache_marks import ONE_SERVER
from cairnkv.lmcache import CairnAdapter
from clusters import free_port
from drivers import L1, Driver, cairn_spec, format_of, keys_of
from servers import Server, wait_until

RANKS = 4
CHUNK_TOKENS = 256
# One rank's attention cache of Qwen3-Next: keys and values, 12 layers, and one head of 256.
FORMAT = format_of(2, 12, CHUNK_TOKENS, 256)
OBJECT_BYTES = FORMAT.shapes[0].numel() * FORMAT.dtypes[0].itemsize
# The lookup follows a restore, whose bytes have pushed everything out of the processor's caches.
MEASURES = ("store", "restore", "lookup", "ten more lookups")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_contenders(running, prompt_bytes, directory):
    """Each one's name, its adapter's settings, and its server's process. A name may have several
    settings, of which the best counts."""
    cairn = running.enter_context(contextlib.closing(Server(ram=str(2 * prompt_bytes)))).start()
    port = free_port()
    valkey = subprocess.Popen(
        ["valkey-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""],
        cwd=directory,
        stdout=subprocess.DEVNULL,
    )
    running.callback(valkey.wait)
    running.callback(valkey.terminate)
    wait_until(lambda: accepts(port), "Valkey listens")

    patient = {"lookup_timeout": 60, "transfer_timeout": 60}
    for transport in "unix", "tcp":
        yield f"Cairn {transport}", cairn_spec(cairn.address(transport), **patient), cairn.process
    yield "fs", {"type": "fs", "base_path": f"{directory}/fs"}, None
    for workers in sorted({len(os.sched_getaffinity(0)), 8}):
        files = {"base_path": f"{directory}/native-{workers}", "num_read_workers": workers}
        nodes = {"startup_nodes": f"127.0.0.1:{port}"}
        peers = [
            ("fs_native", files, None),
            ("valkey", nodes | {"request_timeout": 60, "connection_timeout": 60}, valkey),
            ("resp", {"host": "127.0.0.1", "port": port}, valkey),
        ]
        for name, settings, server in peers:
            yield name, {"type": name, "num_workers": workers} | settings, server


def processor_s(server):
    # The clock's id is what clock_getcpuclockid() returns, which Python lacks.
    return time.process_time() + (time.clock_gettime(~server.pid << 3 | 2) if server else 0)


def one_round(driver, server, saved, loaded, salt):
    """Yields each measure with its seconds of wall-clock time and of processor time."""
    chunks = len(saved) // RANKS
    # The others get the shorter keys of LMCache's own connector.
    mark = ONE_SERVER if isinstance(driver.adapter, CairnAdapter) else ""
    by_rank = [keys_of(range(chunks), rank, RANKS, salt=salt, mark=mark) for rank in range(RANKS)]
    keys = [key for of_rank in by_rank for key in of_rank]

    def store():
        tasks = [
            driver.adapter.submit_store_task(of_rank, saved[rank * chunks : (rank + 1) * chunks])
            for rank, of_rank in enumerate(by_rank)
        ]
        assert all(driver.await_store(task).is_successful() for task in tasks)

    def lookup():
        assert len(driver.lookup(keys, FORMAT)) == len(keys)

    def restore():
        lookup()
        assert len(driver.load(keys, loaded)) == len(keys)

    def ten_more_lookups():
        for _ in range(10):
            lookup()

    for one in loaded:
        one.raw_data.zero_()
    for measure, work in zip(MEASURES, (store, restore, lookup, ten_more_lookups), strict=True):
        used, began = processor_s(server), time.perf_counter()
        work()
        yield measure, (time.perf_counter() - began, processor_s(server) - used)
    for _ in range(12):  # once for each lookup
        driver.adapter.submit_unlock(keys)
    for pair in zip(saved, loaded, strict=True):
        assert torch.equal(*(one.raw_data.view(torch.int64) for one in pair))
    driver.adapter.delete(keys)


def report(samples, title, column):
    """`samples` has a list of (wall-clock, processor) seconds by name, settings and measure."""
    best = defaultdict(dict)
    for (name, _, measure), pairs in samples.items():
        median = statistics.median(pair[column] for pair in pairs)
        best[name][measure] = min(median, best[name].get(measure, median))
    print(f"\n| {title} | {' | '.join(MEASURES)} |\n|---{'|---' * len(MEASURES)}|")
    for name, times in best.items():
        print(f"| {name} | {' | '.join(f'{times[one] * 1e3:.2f} ms' for one in MEASURES)} |")
    ours = [name for name in best if name.startswith("Cairn")]
    peers = {one: min(best[name][one] for name in best if name not in ours) for one in MEASURES}
    for name in ours:
        ratios = (f"{peers[one] / best[name][one]:.2f}" for one in MEASURES)
        print(f"| The best other adapter / {name} | {' | '.join(ratios)} |")


def main():
    parser = argparse.ArgumentParser(prog="tests/lmcache/run bench", description=__doc__)
    parser.add_argument("--chunks", type=int, default=32, help="of 256 tokens, on each of 4 ranks")
    parser.add_argument("--rounds", type=int, default=5, help="after one that is not counted")
    parser.add_argument("--dir", help="where the file adapters write")
    arguments = parser.parse_args()
    if min(arguments.chunks, arguments.rounds) < 1:
        parser.error("--chunks and --rounds must be above 0")
    count = RANKS * arguments.chunks
    l1 = L1(2 * count * OBJECT_BYTES)
    saved, loaded = l1.random(count, FORMAT), l1.allocate(count, FORMAT)

    samples = defaultdict(list)
    with contextlib.ExitStack() as running:
        directory = running.enter_context(tempfile.TemporaryDirectory(dir=arguments.dir))
        contenders = [
            (name, running.enter_context(contextlib.closing(Driver(spec, l1))), server)
            for name, spec, server in start_contenders(running, count * OBJECT_BYTES, directory)
        ]
        for round in range(1 + arguments.rounds):
            for number, (name, driver, server) in enumerate(contenders):
                for measure, times in one_round(driver, server, saved, loaded, f"{round}-{number}"):
                    if round:
                        samples[name, number, measure].append(times)

    print(f"{count} objects of {OBJECT_BYTES >> 20} MiB; medians of {arguments.rounds} rounds")
    report(samples, "Wall-clock time", 0)
    report(samples, "Processor time, with the server's", 1)


if __name__ == "__main__":
    main()
