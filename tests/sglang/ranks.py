"""One rank's HiCache without a model: SGLang's own host pools, and its controller with its threads.
The caller takes the place of the radix tree."""

import contextlib
import json
import threading
from array import array
from dataclasses import dataclass, field
from types import SimpleNamespace

import cpu_stand_ins  # noqa: F401
import numpy
import torch
import transformers
from servers import PATIENCE_S
from sglang.srt.mem_cache.allocator import TokenToKVPoolAllocator
from sglang.srt.mem_cache.device_pool_info import MambaStateBufferInfo
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolTransfer
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController
from sglang.srt.mem_cache.hybrid_cache.hybrid_pool_assembler import build_kv_host_pool
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.mem_cache.pool_host import HostPoolGroup, PoolEntry
from sglang.srt.mem_cache.pool_host.mamba import MambaPoolHost
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.runtime_context import get_context, get_parallel


def extra_config(server, /, **options):
    """An option whose value is None is left out."""
    config = {
        "backend_name": "cairn",
        "module_path": "cairnkv.sglang",
        "class_name": "CairnStorage",
        "interface_v1": 1,
        "hicache_storage_pass_prefix_keys": True,
        "weights_id": "first",
        "server": server.address("unix"),
    }
    return {name: value for name, value in (config | options).items() if value is not None}


@dataclass(frozen=True)
class Setup:
    attention: str = "mha"  # or "mla", or "asymmetric" for values that are narrower than keys
    side_pools: tuple[str, ...] = ()  # "mamba", "swa"
    page: int = 16
    layout: str = "page_first_direct"
    dtype: torch.dtype = torch.bfloat16
    tokens: int = 512
    layers: int = 2
    head_dim: int = 16
    state_shape: tuple[int, ...] = (2, 8, 8)
    further_states: int = 1  # in a Mamba slot, beside its SSM and convolution states
    window: int = 48
    tp_size: int = 1
    pp_size: int = 1
    arguments: dict = field(default_factory=dict)  # the engine's
    model: dict = field(default_factory=dict)  # fields of config.json


def _attention_pool(setup, stage):
    layers = setup.layers + stage  # the stages of a pipeline differ
    common = {"size": setup.tokens, "page_size": setup.page, "dtype": setup.dtype, "device": "cpu"}
    common |= {"layer_num": layers, "enable_memory_saver": False}
    if setup.attention == "mla":
        return MLATokenToKVPool(kv_lora_rank=32, qk_rope_head_dim=8, **common)
    v_head_dim = setup.head_dim // (2 if setup.attention == "asymmetric" else 1)
    return MHATokenToKVPool(
        head_num=2,
        head_dim=setup.head_dim,
        v_head_dim=v_head_dim,
        enable_alt_stream=False,
        **common,
    )


def _mamba_pool(setup):
    slots = 1
    states = MambaStateBufferInfo(
        temporal=torch.zeros(3 * setup.layers, slots, *setup.state_shape),
        conv=(torch.zeros(3 * setup.layers, slots, 24, 3, dtype=torch.bfloat16),),
        extra_checkpoint_buffers=(torch.zeros(slots, 6, dtype=torch.int32),) * setup.further_states,
    )
    return MambaPoolHost(states, 2, 0, device_capacity=slots, layout=setup.layout)


@contextlib.contextmanager
def _engine_settings(setup, config, tp_rank, pp_rank):
    model = SimpleNamespace(
        hf_config=transformers.LlamaConfig(**setup.model),
        num_hidden_layers=setup.layers,
        hidden_size=64,
        dtype=setup.dtype,
        quantization=None,
        context_len=setup.tokens,
        sliding_window_size=setup.window,
    )
    arguments = {
        "device": "cpu",
        "hicache_ratio": 2,
        "hicache_io_backend": "direct",
        "hicache_mem_layout": setup.layout,
        "hicache_storage_backend": "dynamic",
        "hicache_storage_backend_extra_config": json.dumps(config),
        "tp_size": setup.tp_size,
        "pp_size": setup.pp_size,
    }
    with (
        get_context().override_server_args(_model_config=model, **arguments | setup.arguments),
        get_parallel().override(tp_rank=tp_rank, pp_rank=pp_rank, attn_dcp_rank=0),
    ):
        yield setup.arguments.get("hicache_storage_backend") or "dynamic"


class Rank:
    def __init__(self, setup, config, tp_rank=0, pp_rank=0):
        self.setup = setup
        with _engine_settings(setup, config, tp_rank, pp_rank) as backend:
            device = _attention_pool(setup, pp_rank)
            self.hosts = {"kv": build_kv_host_pool(kv_pool=device, page_size=setup.page)}
            for name in setup.side_pools:
                is_state = name == "mamba"
                self.hosts[name] = (
                    _mamba_pool(setup)
                    if is_state
                    else build_kv_host_pool(kv_pool=device, page_size=setup.page, pool_label=name)
                )
            for host in self.hosts.values():
                host.pin_memory = False  # or the `file` back end would need CUDA for its buffers
            entries = [PoolEntry(name, host, device, int) for name, host in self.hosts.items()]
            options, *_, self.passes_chain = (
                HybridCacheController.parse_storage_backend_extra_config(json.dumps(config))
            )
            self.controller = HybridCacheController(
                TokenToKVPoolAllocator(setup.tokens, setup.dtype, "cpu", device, need_sort=False),
                HostPoolGroup(entries),
                setup.page,
                tp_group=None,
                load_cache_event=threading.Event(),
                io_backend="direct",
                storage_backend=backend,
                model_name="model",
                storage_backend_extra_config=options,
                enable_storage_metrics=True,
            )
        self.storage = self.controller.storage_backend

    def close(self):
        self.controller.detach_storage_backend()

    def fill(self, seed):
        """Gives every byte of the host pools a random value."""
        random = numpy.random.SFC64(seed)
        for host in self.hosts.values():
            for tensor in host.get_hybrid_pool_buffer():
                words = random.random_raw(tensor.nbytes // 8 + 1)
                tensor.view(torch.uint8).view(-1).numpy()[:] = words.view("u1")[: tensor.nbytes]

    def _slots(self, name, pages):
        """Pages in falling order, so that a page's number is never its place in the prompt."""
        host = self.hosts[name]
        slots = torch.arange(host.size).view(-1, host.page_size)
        return slots.flip(0)[:pages].flatten()

    def _side_pages(self, name, pages):
        return 1 if name == "mamba" else min(pages, -(-self.setup.window // self.setup.page))

    def bytes_of(self, pages):
        """By pool, what a save of this many pages reads and a load writes."""
        found = {}
        for name, host in self.hosts.items():
            count = pages if name == "kv" else self._side_pages(name, pages)
            slots = self._slots(name, count)[:: host.page_size].tolist()
            found[name] = [_page_bytes(host, slot) for slot in slots]
        return found

    def split(self, tokens, start=0, salt=None):
        """The key from token `start` on, the hashes before it, and its own."""
        whole = RadixKey(array("q", tokens), cache_salt=salt)
        hashes = get_storage_hash_str(whole, page_size=self.setup.page)
        known = start // self.setup.page
        return RadixKey(array("q", tokens[start:]), cache_salt=salt), hashes[:known], hashes[known:]

    def save(self, tokens, start=0, salt=None, event=None):
        """Saves the tokens from `start` on as one node. Returns how many were stored.
        An engine that publishes KV events also describes each page with an `event`."""
        key, before, hashes = self.split(tokens, start, salt)
        sides = []
        for name in self.setup.side_pools:
            count = self._side_pages(name, len(hashes))
            slots, policy = self._slots(name, count), PoolHitPolicy.TRAILING_PAGES
            sides.append(PoolTransfer(name, slots, keys=hashes[-count:], hit_policy=policy))
        slots = self._slots("kv", len(hashes))
        chain = before if self.passes_chain else None
        events = event and dict.fromkeys(hashes, event)
        self.controller.write_storage(
            slots, key, hashes, chain, sides or None, kv_event_metadata=events
        )
        return self.controller.ack_backup_queue.get(timeout=PATIENCE_S).completed_tokens

    def look_up(self, tokens, start=0, salt=None):
        """Returns SGLang's operation. Its `storage_hit_count` counts tokens after `start`."""
        key, before, hashes = self.split(tokens, start, salt)
        sides = [
            PoolTransfer(
                name,
                keys=["__placeholder__"] * self._side_pages(name, len(hashes)),
                hit_policy=PoolHitPolicy.TRAILING_PAGES,
            )
            for name in self.setup.side_pools
        ]
        request, last = SimpleNamespace(rid="request"), before[-1] if before else None
        chain = before if self.passes_chain else None
        self.controller.prefetch(request, key, last, chain, sides or None)
        return self.controller.prefetch_hit_queue.get(timeout=PATIENCE_S)

    def load(self, operation):
        """Loads the hit of a lookup. Returns its tokens, or 0 unless every pool has loaded."""
        pages = len(operation.hash_value)
        operation.host_indices = self._slots("kv", pages)
        for side in operation.pool_transfers or ():
            side.host_indices = self._slots(side.name, self._side_pages(side.name, pages))
        self.controller.prefetch_buffer.put(operation)
        tokens, loaded = 0, {}
        while not (ack := self.controller.ack_prefetch_queue.get(timeout=PATIENCE_S)).completed_req:
            tokens, loaded = ack.completed_tokens or tokens, ack.pool_hits or loaded
        sides = self.setup.side_pools
        return tokens * all(loaded[name] == self._side_pages(name, pages) for name in sides)


def _page_bytes(host, slot):
    if type(host).__name__.startswith("Asymmetric"):  # which has no get_data_page()
        parts = [one[slot // host.page_size] for one in host.get_hybrid_pool_buffer()]
    else:
        parts = [host.get_data_page(slot)]
    return b"".join(part.contiguous().view(torch.uint8).numpy().tobytes() for part in parts)
