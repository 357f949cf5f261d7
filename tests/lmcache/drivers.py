"""Makes L2 adapters as LMCache's server does, and calls them as its controllers do."""

import argparse
import json
import os
import select

import torch
from cairnkv import _lmcache_marks as marks
from lmcache.v1.distributed.api import MemoryLayoutDesc, ObjectKey
from lmcache.v1.distributed.internal_api import L1MemoryDesc
from lmcache.v1.distributed.l2_adapters import create_l2_adapter
from lmcache.v1.distributed.l2_adapters.config import (
    add_l2_adapters_args,
    parse_args_to_l2_adapters_config,
)
from lmcache.v1.memory_allocators.tensor_memory_allocator import TensorMemoryAllocator
from servers import PATIENCE_S


def cairn_spec(server, **options):
    """The value of --l2-adapter. An option that is None is left out."""
    options = {"server": server} | options
    return {
        "type": "plugin",
        "module_path": "cairnkv.lmcache",
        "class_name": "CairnAdapter",
        "adapter_params": {name: value for name, value in options.items() if value is not None},
    }


def keys_of(chunks, rank=0, world=1, model="model", group=0, salt="", mark=marks.ONE_SERVER):
    """The keys of an engine with CairnLMCacheConnector, or without it if `mark` is empty."""
    model, salt = model + mark, marks.marked_salt("weights", salt) if mark else salt
    kv_rank = ObjectKey.ComputeKVRank(world, rank, world, rank)
    return [ObjectKey(chunk.to_bytes(32, "big"), model, kv_rank, group, salt) for chunk in chunks]


def format_of(*shape, dtype=torch.bfloat16):
    return MemoryLayoutDesc([torch.Size(shape)], [dtype])


class L1:
    """LMCache's allocator over one region of memory."""

    def __init__(self, size):
        self.memory = torch.zeros(size, dtype=torch.uint8)
        self.allocator = TensorMemoryAllocator(self.memory)
        self.description = L1MemoryDesc(self.memory.data_ptr(), size, 4096, size)

    def allocate(self, count, format):
        objects = [self.allocator.allocate(format.shapes, format.dtypes) for _ in range(count)]
        for one in objects:
            one.parent_allocator = None  # or LMCache would warn of each one that is never freed
        return objects

    def random(self, count, format):
        objects = self.allocate(count, format)
        for one in objects:
            one.raw_data.view(torch.int64).random_()
        return objects


def contents(objects):
    return [bytes(one.byte_array) for one in objects]


def await_result(fd, query):
    """Like LMCache, it asks for a result only after the descriptor has signalled."""
    while True:
        assert select.select([fd], [], [], PATIENCE_S)[0], "the adapter did not signal"
        os.eventfd_read(fd)
        if (result := query()) is not None:
            return result


class Driver:
    """An adapter with calls that wait for their results."""

    def __init__(self, spec, l1):
        parser = argparse.ArgumentParser()
        add_l2_adapters_args(parser)
        arguments = parser.parse_args(["--l2-adapter", json.dumps(spec)])
        (config,) = parse_args_to_l2_adapters_config(arguments).adapters
        self.adapter = create_l2_adapter(config, l1.description)
        self._stored = {}

    def close(self):
        self.adapter.close()

    def await_store(self, task):
        def query():
            self._stored |= self.adapter.pop_completed_store_tasks()
            return self._stored.pop(task, None)

        if task in self._stored:
            return self._stored.pop(task)
        return await_result(self.adapter.get_store_event_fd(), query)

    def await_lookup(self, task):
        fd = self.adapter.get_lookup_and_lock_event_fd()
        bitmap = await_result(fd, lambda: self.adapter.query_lookup_and_lock_result(task))
        return bitmap.get_indices_list()

    def await_load(self, task):
        fd = self.adapter.get_load_event_fd()
        return await_result(fd, lambda: self.adapter.query_load_result(task)).get_indices_list()

    def store(self, keys, objects):
        return self.await_store(self.adapter.submit_store_task(keys, objects))

    def lookup(self, keys, format):
        """The indices of the keys that are present. All groups have the same format."""
        formats = dict.fromkeys({key.object_group_id for key in keys}, format)
        return self.await_lookup(self.adapter.submit_lookup_and_lock_task(keys, formats))

    def load(self, keys, objects):
        """The indices of the keys that were loaded."""
        return self.await_load(self.adapter.submit_load_task(keys, objects))
