"""LMCache's real server, and its real client for vLLM around a double of a hybrid engine."""

import json
import subprocess
import urllib.request
import uuid

import torch
import zmq
from clusters import free_port
from lmcache.integration.vllm.vllm_multi_process_adapter import (
    LMCacheMPSchedulerAdapter,
    LMCacheMPWorkerAdapter,
    LoadStoreOp,
    ParallelStrategy,
)
from lmcache.v1.multiprocess.group_view import EngineGroupInfo
from lmcache.v1.multiprocess.token_codec import pack_token_ids
from servers import wait_until

PATIENCE_S = 180  # a first start compiles LMCache and torch
CHUNK_TOKENS = 256
TOKENS = 8192
CHUNKS = TOKENS // CHUNK_TOKENS
RANKS = 4
WINDOW_CHUNKS = 2

GROUPS = [
    EngineGroupInfo(0, (0, 1), CHUNK_TOKENS),
    EngineGroupInfo(1, (2, 3, 4), CHUNK_TOKENS, sw_size_tokens=CHUNK_TOKENS, recurrent_state=True),
    EngineGroupInfo(2, (5,), CHUNK_TOKENS, sw_size_tokens=WINDOW_CHUNKS * CHUNK_TOKENS),
]
# For each group: the size of a head, its dtype, and how many chunks before a hit it needs.
PAGES = [(16, torch.bfloat16, CHUNKS), (8, torch.float32, 1), (32, torch.bfloat16, WINDOW_CHUNKS)]


class LMCacheServer:
    def __init__(self, spec, log, chunk_tokens=CHUNK_TOKENS):
        self.spec, self.log, self.chunk_tokens = spec, log, chunk_tokens
        self.port, self.http_port = free_port(), free_port()
        self.url = f"tcp://127.0.0.1:{self.port}"
        self.process = None

    def start(self):
        command = ["lmcache", "server", "--host=127.0.0.1", f"--port={self.port}"]
        command += ["--http-host=127.0.0.1", f"--http-port={self.http_port}"]
        command += ["--l1-size-gb=0.25", "--eviction-policy=LRU", "--separate-object-groups"]
        command += ["--supported-transfer-mode=auto", "--l2-adapter", json.dumps(self.spec)]
        command += [f"--chunk-size={self.chunk_tokens}"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._answers, "LMCache answers", PATIENCE_S)
        return self

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http("/healthcheck")
        except OSError:
            return False

    def http(self, path, method="GET", body=None):
        url, data = f"http://127.0.0.1:{self.http_port}{path}", body and json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, data, headers, method=method)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE_S) as reply:
            return reply.read().decode()

    def empty_l1(self):
        """A chunk stays locked, and so in L1, until its store has ended."""

        def is_empty():
            self.http("/cache/clear", "POST", {"tier": "l1", "force": False})
            managers = json.loads(self.http("/status"))["storage_manager"]["l1_managers"]
            return not any(manager["total_object_count"] for manager in managers.values())

        wait_until(is_empty, "L1 is empty")

    def metric(self, name, label):
        """One of the adapter's counters."""
        lines = self.http("/metrics").splitlines()
        prefix = f"lmcache_mp_cairn_{name}_total"
        found = (line for line in lines if line.startswith(prefix) and f'"{label}"' in line)
        return sum(float(line.split()[-1]) for line in found)

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()


def computed_cache(rank):
    """What a rank has after the prompt. Block 0 is vLLM's null block, and block N is chunk N."""
    generator = torch.Generator().manual_seed(rank)
    return {
        f"layer.{layer}": torch.randn(
            (2, CHUNKS + 1, CHUNK_TOKENS, 1, head), generator=generator
        ).to(dtype)
        for group, (head, dtype, _) in zip(GROUPS, PAGES, strict=True)
        for layer in group.layer_indices
    }


class EngineDouble:
    """Four ranks with paged caches of attention, recurrent and sliding-window layers."""

    def __init__(self, lmcache, mode, model="hybrid"):
        self.context = zmq.Context()
        self.tokens = pack_token_ids(range(TOKENS))

        def connect(kind, rank):
            strategy = ParallelStrategy(False, RANKS, rank, tp_size=RANKS, pp_size=1, n_servers=1)
            urls = [lmcache.url] if kind is LMCacheMPSchedulerAdapter else lmcache.url
            options = {"lmcache.mp.mp_transfer_mode": mode, "lmcache.mp.mq_timeout": PATIENCE_S}
            return kind(urls, self.context, model, CHUNK_TOKENS, strategy, extra_config=options)

        self.scheduler = connect(LMCacheMPSchedulerAdapter, 0)
        self.workers = [connect(LMCacheMPWorkerAdapter, rank) for rank in range(RANKS)]
        for rank, worker in enumerate(self.workers):
            empty = {name: torch.zeros_like(one) for name, one in computed_cache(rank).items()}
            worker.register_kv_caches(empty, GROUPS, {"kv_layout": "NHD"})

    def close(self):
        for adapter in [*self.workers, self.scheduler]:
            adapter.shutdown()
        self.context.destroy(linger=0)

    def _blocks(self, tokens):
        blocks = list(range(1, tokens // CHUNK_TOKENS + 1))
        return LoadStoreOp(self.tokens, [blocks] * len(GROUPS), start=0, end=tokens)

    def compute_and_store(self, salt=""):
        request = uuid.uuid4().hex
        for rank, worker in enumerate(self.workers):
            for name, layer in computed_cache(rank).items():
                worker.kv_caches[name].copy_(layer)
            event = worker.create_recorded_event()
            worker.submit_store_request(request, self._blocks(TOKENS), event, salt)
            assert worker.store_futures[request].result(PATIENCE_S)
        self.scheduler.end_session(request)

    def restore(self, tokens=TOKENS, salt=""):
        """Empties the ranks' caches, and loads the hit into them. Returns its length."""
        request = uuid.uuid4().hex
        prompt = pack_token_ids(range(tokens))
        assert self.scheduler.maybe_submit_lookup_request(request, prompt, salt)
        wait_until(
            lambda: self.scheduler.check_lookup_result(request) is not None, "the lookup has ended"
        )
        hit = self.scheduler.check_lookup_result(request)
        for worker in self.workers:
            for layer in worker.kv_caches.values():
                layer.zero_()
            if hit:
                event = worker.create_recorded_event()
                worker.submit_retrieve_request(request, self._blocks(hit), event, salt)
                assert worker.retrieve_futures[request][0].result(PATIENCE_S)
        self.scheduler.end_session(request)
        self.scheduler.cleanup_lookup_result(request)
        return hit

    def wrong_layers(self, tokens):
        """The (rank, layer) pairs in which a byte differs that resuming at `tokens` needs."""
        wrong, end = [], tokens // CHUNK_TOKENS + 1
        for rank, worker in enumerate(self.workers):
            expected = computed_cache(rank)
            for group, (_, _, needed) in zip(GROUPS, PAGES, strict=True):
                for layer in group.layer_indices:
                    pair = (
                        cache[f"layer.{layer}"][:, max(1, end - needed) : end].view(torch.uint8)
                        for cache in (worker.kv_caches, expected)
                    )
                    if not torch.equal(*pair):
                        wrong.append((rank, layer))
        return wrong
