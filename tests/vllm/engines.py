"""vLLM's real engine core and scheduler, over worker processes that are test doubles."""

import multiprocessing
import os
import pickle
import random
import signal
import tempfile
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import models  # chooses the platform, so it comes before the rest of vLLM
import msgspec
import prometheus_client as prometheus
import workers
from servers import PATIENCE_S, wait_until
from vllm import SamplingParams
from vllm.distributed.ec_transfer.ec_connector import metrics as ec_metrics
from vllm.distributed.kv_transfer.kv_connector.v1 import metrics as kv_metrics
from vllm.v1.core.encoder_cache_manager import EncoderCacheManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor
from vllm.v1.request import Request, RequestStatus

# As vLLM does by default. Importing it anew would take each process seconds.
FORK = multiprocessing.get_context("fork")


def prompt(tokens, seed=0):
    """Prompts with one seed are prefixes of each other."""
    return random.Random(seed).choices(range(10, 1000), k=tokens)


def spoil_snapshot(cache, end_token, where=0.0):
    """For controls: changes one stored byte of a snapshot's last shard, this far into it."""
    groups = cache.layout["groups"]
    snapshots = [one for one in cache.keys() if groups[one.group]["kind"] == "recurrent"]
    info = max((one for one in snapshots if one.end_token == end_token), key=lambda one: one.shard)
    data = bytearray(info.bytes)
    assert cache.get_keys([(info.key, data)]).ok
    data[int(where * len(data))] ^= 1
    assert cache.delete([info.key]).ok
    assert cache.put_keys([(info.key, data)]).ok


class Child:
    """A process that runs `workers.serve`."""

    def __init__(self, function, *arguments):
        self._pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=function, args=(theirs, *arguments))
        self.process.start()
        theirs.close()

    def send(self, method, *arguments):
        self._pipe.send_bytes(pickle.dumps((method, arguments)))

    def receive(self):
        assert self._pipe.poll(4 * PATIENCE_S), "a process hangs"
        succeeded, result = self._pipe.recv()
        if not succeeded:
            raise RuntimeError(result)
        return result

    def kill(self):
        self.process.kill()
        self.process.join()
        self._pipe.close()


class ExecutorDouble(Executor):
    """Runs a step on all workers at once. Tests change `on_step` and `on_outputs`."""

    supports_pp = True

    def __init__(self, config, children):
        self.children, self._unread, self._in_flight = children, [], []
        self.on_step = self.on_outputs = lambda message: None
        self.ec_output_aggregator = None
        super().__init__(config)

    def _init_executor(self):
        pass

    def check_health(self):
        pass

    def compile_or_warm_up_model(self):
        return []

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        if callable(method) and method.__module__.startswith("vllm."):
            # vLLM measures the width of an encoder's output.
            return [{"image": 64}]
        replies = self.call_unseen(method, *args, *(kwargs or {}).values())
        if not non_block:
            return replies
        self._unread.append((Future(), replies))
        return self._unread[-1][0]

    def call_unseen(self, method, *arguments):
        """Reaches the workers as a trainer does that has a way of its own to them."""
        for child in self.children:
            child.send(method, *arguments)
        return [child.receive() for child in self.children]

    def execute_model(self, step, non_block=False):
        # As with asynchronous scheduling, a reply is read only when the step behind it has ended.
        for future, replies in self._in_flight:
            future.set_result(replies)
        self._in_flight, self._unread = self._unread, []
        self.on_step(step)
        outputs = self.collective_rpc("execute_model", args=(step,))
        self.on_outputs(outputs)
        output = outputs[-1]
        for aggregator in filter(None, (self.kv_output_aggregator, self.ec_output_aggregator)):
            output = aggregator.aggregate(outputs, output_rank=len(outputs) - 1)
        self._output = Future()
        self._output.set_result(output)
        return self._output

    def sample_tokens(self, grammar_output, non_block=False):
        return self._output if non_block else self._output.result()

    def shutdown(self):
        pass


class Metrics:
    """Passes the connectors' statistics to vLLM's loggers, as its API server does."""

    def __init__(self, config):
        self._registry = prometheus.CollectorRegistry()
        makers = {
            f"_{kind.__name__.lower()}_cls": partial(kind, registry=self._registry)
            for kind in (prometheus.Counter, prometheus.Gauge, prometheus.Histogram)
        }
        self._loggers = {
            field: (type("Prom", (prom,), makers)(config, ["engine"], {0: ["0"]}), text(transfer))
            for field, prom, text, transfer in (
                (
                    "kv",
                    kv_metrics.KVConnectorProm,
                    kv_metrics.KVConnectorLogging,
                    config.kv_transfer_config,
                ),
                (
                    "ec",
                    ec_metrics.ECConnectorProm,
                    ec_metrics.ECConnectorLogging,
                    config.ec_transfer_config,
                ),
            )
        }

    def record(self, stats):
        for field, (prom, text) in self._loggers.items():
            if data := getattr(stats, f"{field}_connector_stats", None):
                data = msgspec.msgpack.decode(msgspec.msgpack.encode(data))
                text.observe(data)
                prom.observe(data)
                text.log(lambda *line: None)

    def read(self):
        """By name, and by the value of Cairn's own label."""
        return {
            " ".join(
                [sample.name.removeprefix("vllm:cairn_"), *list(sample.labels.values())[1:]]
            ): sample.value
            for family in self._registry.collect()
            for sample in family.samples
        }


class Engine:
    ABORTED = RequestStatus.FINISHED_ABORTED

    def __init__(self, setup):
        config = setup.config()
        self._scratch = tempfile.TemporaryDirectory(prefix="cairn-")
        rendezvous = Path(self._scratch.name) / "rendezvous"
        self.children = [
            Child(workers.serve_worker, setup, config, rank, rendezvous)
            for rank in range(setup.ranks * setup.stages)
        ]
        try:
            self.executor = ExecutorDouble(config, self.children)
            self.core = EngineCore(config, lambda config: self.executor, True)
        except BaseException:
            self._end_workers()
            raise
        self.scheduler = self.core.scheduler
        if setup.encoder_role:  # vLLM takes these from a multimodal model's processor
            self.scheduler.max_num_encoder_input_tokens = 2048
            self.scheduler.encoder_cache_manager = EncoderCacheManager(2048)
        self._metrics = Metrics(config)
        self.metrics = self._metrics.read
        self.outputs = {}  # the last one of each request
        self._count = 0

    def add(self, tokens, handoff=None, max_tokens=4, **fields):
        self._count += 1
        request_id = f"request-{self._count}"
        sampling = SamplingParams(
            max_tokens=max_tokens, ignore_eos=True, extra_args={"kv_transfer_params": handoff}
        )
        hasher = self.core.request_block_hasher
        self.scheduler.add_request(
            Request(request_id, tokens, sampling, None, block_hasher=hasher, **fields)
        )
        return request_id

    def step(self):
        outputs, executed = self.core.step_fn()
        self.core.post_step(executed)
        for batch in (outputs or {}).values():
            self.outputs |= {output.request_id: output for output in batch.outputs}
            self._metrics.record(batch.scheduler_stats)

    def step_until(self, condition, what):
        wait_until(lambda: condition() or self.step(), what)

    def has_answered(self, request_id):
        return request_id in self.outputs and self.outputs[request_id].finished

    def drain(self):
        """Runs until nothing is left to do. Then every block must be free, and only once."""
        self.step_until(
            lambda: not self.scheduler.has_requests() and not self.core.batch_queue, "it is idle"
        )
        pool = self.scheduler.kv_cache_manager.block_pool
        assert {block.ref_cnt for block in pool.blocks if not block.is_null} == {0}
        assert pool.get_num_free_blocks() == pool.num_gpu_blocks - 1
        if self.scheduler.connector:
            self.check_connector_is_idle()

    def check_connector_is_idle(self):
        side = models.cairn_in(self.scheduler.connector)._scheduler
        assert (side._requests, side._loads) == ({}, {})

    def read(self, attribute):
        return self.executor.call_unseen("read", attribute)

    def resumptions(self, request_id):
        """Each rank's, once the request has been answered in full."""
        assert str(self.outputs[request_id].finish_reason) == "length"
        return [found[request_id] for found in self.read("resumptions")]

    def resumed_at(self, request_id):
        """The tokens that the request did not compute, whose bytes were right on every rank."""
        found = self.resumptions(request_id)
        assert [rank.wrong_layers for rank in found] == [[]] * len(found)
        (tokens,) = {rank.tokens for rank in found}
        return tokens

    def run(self, tokens, **fields):
        request_id = self.add(tokens, **fields)
        self.drain()
        return self.resumed_at(request_id)

    def run_without(self, block_ids, tokens):
        """Answers a request in other blocks than these, and returns its id."""
        pool = self.scheduler.kv_cache_manager.block_pool
        blocks = [pool.blocks[block] for block in block_ids]
        pool.touch(blocks)
        request_id = self.add(tokens)
        self.step_until(lambda: self.has_answered(request_id), "it is answered")
        pool.free_blocks(blocks)
        self.drain()
        return request_id

    def run_until_hit(self, tokens, hit):
        """For after an outage, since a client takes a moment to notice its end."""

        def hits():
            self.forget()
            return self.run(tokens) == hit

        wait_until(hits, "the engine uses the server again")

    def deliver(self, kv_output):
        """Makes a step of its own, in which a rank reports this."""
        before = self.executor.on_outputs
        self.executor.on_outputs = lambda outputs: setattr(
            outputs[0], "kv_connector_output", kv_output
        )
        step = self.scheduler.schedule()
        self.scheduler.update_from_output(step, self.executor.execute_model(step).result())
        self.executor.on_outputs = before

    def forget(self):
        """Empties vLLM's own prefix cache, and overwrites its blocks."""
        assert self.scheduler.reset_prefix_cache()
        self.executor.call_unseen("poison")

    def layout(self):
        return models.cairn_in(self.scheduler.connector)._store.layout.description

    def worker_ids(self):
        return [child.process.pid for child in self.children]

    def _end_workers(self):
        for child in self.children:
            child.kill()
        self._scratch.cleanup()

    def close(self):
        try:
            self.scheduler.shutdown()  # the core's own takes a second to collect garbage
            self.executor.collective_rpc("shutdown")
        finally:
            self._end_workers()


def _serve_engine(pipe, make, setup, scratch):
    tempfile.tempdir = scratch  # nothing cleans up after SIGKILL
    workers.serve(pipe, lambda: make(setup))


class EngineProcess:
    """An Engine in a process of its own, so that all of it can be killed."""

    def __init__(self, setup, make=Engine):
        self._scratch = tempfile.TemporaryDirectory(prefix="cairn-")
        self._child = Child(_serve_engine, make, setup, self._scratch.name)
        self._workers = []
        try:
            self._workers = self.worker_ids()
        except BaseException:
            self.close()
            raise

    def __getattr__(self, method):
        def call(*arguments):
            self._child.send(method, *arguments)
            return self._child.receive()

        return call

    def close(self):
        while self._workers:
            os.kill(self._workers.pop(), signal.SIGKILL)
        self._child.kill()
        self._scratch.cleanup()
