"""Runs Mooncake Store's client for cairn-compare, on the buffers that it shares.

Standard input is a socket. It brings the keys and then one action a line, and takes each action's
time in nanoseconds.
"""

import argparse
import ctypes
import importlib
import importlib.metadata
import mmap
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

MIB = 1 << 20

# Mooncake reads these as it loads.
SETTINGS = {
    "MC_STORE_MEMCPY": "1",
    "MC_STORE_CLIENT_METRIC": "0",
    "MC_TCP_BIND_ADDRESS": "127.0.0.1",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_SLICE_SIZE": str(4 * MIB),
    "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER": "65535",
    "MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER": "65535",
    "GLOG_minloglevel": "1",
}


@dataclass
class Lane:
    """One client, and its share of the objects."""

    store: Any
    owner: Any  # of the segment that has them; the same client when it is embedded
    config: Any
    keys: list[str]
    addresses: list[list[int]]
    sizes: list[list[int]]

    def perform(self, action: str) -> list[int]:
        if action == "store":
            results = self.store.batch_put_from_multi_buffers(
                self.keys, self.addresses, self.sizes, self.config
            )
        elif action == "restore":
            results = self.store.batch_get_into_multi_buffers(self.keys, self.addresses, self.sizes)
        elif action == "exists":
            results = self.store.batch_is_exist(self.keys)
        else:
            self.store.batch_remove(self.keys, True)
            results = []
        return list(results)

    def check(self, action: str, results: list[int]) -> None:
        expected = {"store": 0, "restore": sum(self.sizes[0]), "exists": 1}.get(action)
        if wrong := {result for result in results if result != expected}:
            raise SystemExit(f"{action} gave {wrong}")


def open_store(package: Any, master: str, segment_bytes: int) -> Any:
    store = package.MooncakeDistributedStore()
    if status := store.setup(
        "127.0.0.1", "P2PHANDSHAKE", segment_bytes, 16 * MIB, "tcp", "", master
    ):
        raise SystemExit(f"setup gave {status}")
    return store


def open_lanes(arguments: argparse.Namespace, keys: list[str], memory: mmap.mmap) -> list[Lane]:
    # Mooncake must not take its short cut where it stands for a store on another host.
    settings = SETTINGS | ({"MC_STORE_MEMCPY": "0"} if arguments.mode == "tcp" else {})
    os.environ.update(settings | dict(os.environ))
    package = importlib.import_module("mooncake.store")
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    layers = range(arguments.segments)
    size = len(memory) // len(keys) // len(layers)
    room = (len(memory) * 5 // 4 // arguments.clients // (16 * MIB) + 4) * 16 * MIB
    lanes = []
    for lane in range(arguments.clients):
        owner = open_store(package, arguments.master, room)
        store = owner if arguments.mode == "embedded" else open_store(package, arguments.master, 0)
        if status := store.register_buffer(base, len(memory)):
            raise SystemExit(f"register_buffer gave {status}")
        config = package.ReplicateConfig()
        config.preferred_segment = owner.get_hostname()
        share = range(lane, len(keys), arguments.clients)
        addresses = [[base + (layer * len(keys) + i) * size for layer in layers] for i in share]
        sizes = [[size] * len(layers) for _ in share]
        if share:
            lanes.append(Lane(store, owner, config, [keys[i] for i in share], addresses, sizes))
    return lanes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["embedded", "tcp"])
    parser.add_argument("master")
    for name in ("clients", "memory_fd", "objects", "segments"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    parent = socket.socket(fileno=0)
    lines = parent.makefile()
    parent.sendall(f"{importlib.metadata.version('mooncake-transfer-engine-non-cuda')}\n".encode())
    keys = [lines.readline().strip() for _ in range(arguments.objects)]
    memory = mmap.mmap(arguments.memory_fd, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    first, *others = lanes = open_lanes(arguments, keys, memory)
    parent.sendall(b"ready\n")
    with ThreadPoolExecutor(len(lanes)) as threads:
        for action in map(str.strip, lines):
            start_ns = time.monotonic_ns()
            running = [threads.submit(lane.perform, action) for lane in others]
            results = [first.perform(action), *(one.result() for one in running)]
            ns = time.monotonic_ns() - start_ns
            for lane, result in zip(lanes, results, strict=True):
                lane.check(action, result)
            parent.sendall(f"{ns}\n".encode())


if __name__ == "__main__":
    main()
