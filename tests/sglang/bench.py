"""Times a store, a lookup and a restore of one prompt of a hybrid, through SGLang's controller.

The back ends take turns within each round, and each round has a new prompt. The first round warms
them up, and checks every restored byte. Each is emptied after its turn, so that it can use the
same memory again and pays for no first touch of its pages.
tests/sglang/run starts this in a network of its own.
"""

import argparse
import contextlib
import dataclasses
import os
import socket
import statistics
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

from ranks import Rank, Setup, extra_config
from servers import Server, wait_until

MASTER_PORT = 50051
OPERATIONS = ("store", "lookup", "restore")


def start_mooncake(running):
    """Its segment is in the engine's process and it uses memcpy, which is its fastest way."""
    os.environ |= {"MC_STORE_MEMCPY": "1", "MC_STORE_CLIENT_METRIC": "0", "GLOG_minloglevel": "2"}
    program = Path(sysconfig.get_path("purelib"), "mooncake", "mooncake_master")
    program.chmod(0o755)  # its launcher would do that, but leaves a child behind
    master = subprocess.Popen(
        [
            program,
            "--rpc_address=127.0.0.1",
            f"--rpc_port={MASTER_PORT}",
            "--metrics_host=127.0.0.1",
        ],
        stderr=subprocess.DEVNULL,
    )
    running.callback(master.wait)
    running.callback(master.kill)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", MASTER_PORT)) == 0

    wait_until(listens, "Mooncake's master listens")
    return {
        "master_server_address": f"127.0.0.1:{MASTER_PORT}",
        "local_hostname": "127.0.0.1",
        "metadata_server": "P2PHANDSHAKE",
        "protocol": "tcp",
    }


def start_ranks(setup, room_bytes, running):
    server = running.enter_context(contextlib.closing(Server(ram=str(room_bytes)))).start()
    # In RAM, like the other two.
    folder = running.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
    os.environ["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = folder
    configs = {
        "dynamic": extra_config(server),
        "file": {},
        "mooncake": start_mooncake(running) | {"global_segment_size": room_bytes},
    }
    ranks = {}
    for backend, config in configs.items():
        chosen = dataclasses.replace(setup, arguments={"hicache_storage_backend": backend})
        name = "cairn" if backend == "dynamic" else backend
        ranks[name] = running.enter_context(contextlib.closing(Rank(chosen, config)))
    running.callback(ranks["mooncake"].storage.store.close)  # while its master still runs
    return ranks


def timed(call, *arguments):
    began = time.perf_counter()
    return call(*arguments), time.perf_counter() - began


def run_round(rank, prompt, is_checked):
    pages = len(prompt) // rank.setup.page
    if is_checked:
        rank.fill(0)
        expected = rank.bytes_of(pages)
    stored, store_s = timed(rank.save, prompt)
    if is_checked:
        rank.fill(1)
    found, lookup_s = timed(rank.look_up, prompt)
    restored, restore_s = timed(rank.load, found)
    assert stored == restored == len(prompt), (stored, restored)
    assert not is_checked or rank.bytes_of(pages) == expected
    return store_s, lookup_s, restore_s


def empty(name, storage):
    if name == "cairn":
        storage.store.cache.purge()
    elif name == "mooncake":
        storage.store.remove_all(True)  # also what its lookups have leased
    else:
        storage.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192, help="a multiple of 64")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    # Qwen3-Next's 12 attention layers and 36 states, on one rank.
    setup = Setup(
        side_pools=("mamba",),
        page=64,
        tokens=arguments.tokens // 2 + 64,  # the host pool has twice as many
        layers=12,
        head_dim=256,
        state_shape=(32, 128, 128),
        further_states=0,  # Mooncake refuses them
    )
    prompt_bytes = arguments.tokens * 12 * 2 * 2 * 256 * 2 + 36 * 32 * 128 * 128 * 4
    room_bytes = (prompt_bytes * 2 >> 26) + 1 << 26
    with contextlib.ExitStack() as running:
        ranks = start_ranks(setup, room_bytes, running)
        times = {name: [] for name in ranks}
        for number in range(arguments.rounds + 1):
            for name, rank in ranks.items():
                prompt = [number, *range(1, arguments.tokens)]
                times[name].append(run_round(rank, prompt, is_checked=number == 0))
                empty(name, rank.storage)
                assert rank.look_up(prompt).storage_hit_count == 0

    print(
        f"{arguments.tokens} tokens, {prompt_bytes >> 20} MiB, median of {arguments.rounds} rounds"
    )
    for column, operation in enumerate(OPERATIONS):
        medians = {
            name: statistics.median(row[column] for row in rows[1:]) for name, rows in times.items()
        }
        cells = (
            f"{name} {median * 1000:.2f} ms ({median / medians['cairn']:.2f} x)"
            for name, median in medians.items()
        )
        print(f"{operation:8}", *cells, sep="  ")


if __name__ == "__main__":
    main()
