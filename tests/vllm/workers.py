"""A test double of vLLM's worker. Its cache, connectors and their calls are vLLM's own.

In place of a model it writes bytes that depend on the weights, the rank, the layer and the whole
prefix. A request that resumes first compares every byte that a model would read.
"""

import inspect
import itertools
import logging
import os
import signal
import traceback
import zlib
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import models
import numpy as np
import torch
from servers import wait_until
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.distributed import ec_transfer, kv_transfer
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.worker.gpu.ec_connector import get_ec_connector
from vllm.v1.worker.gpu.kv_connector import get_kv_connector
from vllm.v1.worker.utils import allocate_kv_cache
from vllm.v1.worker.worker_base import WorkerWrapperBase

SAMPLED, DRAFTED = 7, 8  # so every draft is rejected, unless a test calls `accept_drafts`


@dataclass
class Resumption:
    """What one rank found in its cache when a request was first scheduled."""

    tokens: int
    right_bytes: Counter = field(default_factory=Counter)  # by the kind of layer
    wrong_layers: list = field(default_factory=list)
    blocks: set = field(default_factory=set)  # all that it has had


class Sequence:
    def __init__(self, request_id, prompt, tables, computed):
        self.request_id = request_id
        self.prompt, self.prompt_tokens, self.computed = prompt, len(prompt), computed
        self.prefill_tokens = len(prompt)  # after a preemption, with the answer so far
        self.tables = [list(table) for table in tables]
        tokens = np.array([*prompt, *[SAMPLED] * 1024], dtype=np.int64)
        self.prefixes = np.cumsum((tokens + 1) * (np.arange(len(tokens)) * 2654435761 + 97))


def encoder_output(identifier, rows):
    generator = torch.Generator().manual_seed(zlib.crc32(identifier.encode()))
    return torch.randn(rows, 64, generator=generator).bfloat16()


class WorkerDouble:
    weights = 0  # one more weight, which scripts can set as a number

    def __init__(self, setup, config, rank, rendezvous):
        self.setup, self.config, self.vllm_config = setup, config, config
        self._rendezvous = rendezvous
        config.parallel_config.rank = rank
        self.stage, self.rank = divmod(rank, setup.ranks)
        models.PlatformDouble.capability = setup.capability
        self.logged, self._frozen_server = [], None
        logger = logging.getLogger("vllm.cairn")
        logger.filters = [lambda entry: self.logged.append(entry.getMessage()) or True]
        self.kinds = setup.layers_of(self.stage)
        self.sequences, self.resumptions, self._spoilt = {}, {}, set()
        self.encoder_outputs, self.encoded, self.items = {}, [], {}
        self.model, self.draft = models.WeightsDouble(setup.checkpoint), None
        if setup.draft and self.stage == setup.stages - 1:
            self.draft = models.WeightsDouble(setup.checkpoint)
        self.is_asleep = self._weight_update_active = False
        self._acceptances = itertools.repeat(0)
        self.looks = 0  # at the weights

    # What vLLM's engine calls at start-up

    def init_device(self):
        setup, config = self.setup, self.config
        rank = self.stage * setup.ranks + self.rank
        distributed.init_distributed_environment(
            setup.ranks * setup.stages, rank, f"file://{self._rendezvous}", rank, "gloo"
        )
        distributed.ensure_model_parallel_initialized(setup.ranks, setup.stages)
        ec_transfer.ensure_ec_transfer_initialized(config)
        self.ec = get_ec_connector(config, self)

    def get_kv_cache_layer_configs(self):
        return {
            name: models.layer_cache(self.setup, self.config, name, kind)
            for name, kind in self.kinds.items()
        }

    get_kv_cache_spec = get_kv_cache_layer_configs

    def get_supported_kv_cache_layouts(self):
        return [self.setup.memory_layout]

    def set_kv_cache_layout(self, name, interleave):
        self.config.cache_config.kv_cache_layout = name

    def set_mamba_block_size(self, tokens):
        self.config.cache_config.mamba_block_size = tokens

    def determine_available_memory(self):
        return 1 << 30

    def initialize_from_config(self, configs):
        cache = configs[self.stage * self.setup.ranks + self.rank]
        kv_transfer.ensure_kv_transfer_initialized(self.config, cache)
        self.groups = {
            name: number
            for number, group in enumerate(cache.kv_cache_groups)
            for name in group.layer_names
        }
        kernel_blocks = [
            models.BLOCK
            if "recurrent" in {self.kinds[name] for name in group.layer_names}
            else self.setup.kernel_block
            for group in cache.kv_cache_groups
        ]
        layout = KVCacheLayout[self.setup.memory_layout]
        views = allocate_kv_cache(cache, torch.device(self.setup.device), layout, kernel_blocks)
        # By block, kernel block, state, head and content.
        self.blocks = {
            name: view.view(torch.int64).unflatten(0, (cache.num_blocks, -1)).transpose(2, 3)
            for name, view in views.items()
        }
        self.poison()
        if "output_copy_stream" in inspect.signature(get_kv_connector).parameters:
            self.kv = get_kv_connector(self.config, cache, views, None)
        else:
            self.kv = get_kv_connector(self.config, views)

    def get_kv_connector_handshake_metadata(self):
        metadata = self.kv.kv_connector.get_handshake_metadata()
        return None if metadata is None else {(self.stage, self.rank): metadata}

    def notify_kv_cache_ready(self):
        self.kv.kv_connector.on_kv_cache_ready()

    # The weights

    def get_model(self):
        assert not self.is_asleep, "the weights are not mapped"
        self.looks += 1
        self.model.offset = torch.nn.Parameter(torch.tensor(self.weights), requires_grad=False)
        return self.model

    def get_draft_model(self):
        return self.draft

    def reload_weights(self, weights):
        self.model.load_weights(models.tensors_of(weights).items())

    def start_weight_update(self):
        self._weight_update_active = True

    def update_weights(self, weights):
        self.model.load_weights(models.tensors_of(weights).items())

    def finish_weight_update(self):
        self._weight_update_active = False

    def add_to_weights(self, where, rank=None, of="model"):
        """A trainer's own method, as in a worker extension."""
        if getattr(self, of) and rank in (None, self.stage * self.setup.ranks + self.rank):
            getattr(self, of).matrix.data[where] += 1

    def sleep(self, level):
        self.kv.kv_connector.unregister_kv_caches()
        self.is_asleep = True
        self.poison()
        if level == 2:
            self.model.matrix.data.zero_()

    def wake_up(self, tags):
        self.is_asleep = False
        if tags is None or "kv_cache" in tags:
            self.kv.kv_connector.restore_kv_caches()

    def reset_encoder_cache(self):
        self.encoder_outputs.clear()

    def synchronize_device(self):
        pass

    reset_mm_cache = synchronize_device

    # The model

    def adapter_total(self, request_id):
        return 0

    def _rows(self, name, sequence, tokens):
        prefixes = sequence.prefixes[tokens] + self.adapter_total(sequence.request_id)
        return self._content(name, prefixes)

    def _content(self, name, prefixes):
        """A row for each token's prefix."""
        shard = 0 if self.kinds[name] == "mla" else self.rank
        heads, words = self.blocks[name].shape[-2:]
        cells = np.arange(heads * words).reshape(heads, words) * 40503
        cells += (self.draft if name.startswith("draft") else self.model).total()
        return prefixes[:, None, None] * 1000003 + cells + zlib.crc32(f"{name}/{shard}".encode())

    def _slots(self, name, sequence, start, stop):
        """The tokens of the range that have a block, and an index of their places."""
        tokens = np.arange(start, stop)
        blocks = np.array(sequence.tables[self.groups[name]])[tokens // models.BLOCK]
        tokens, blocks = tokens[blocks != 0], blocks[blocks != 0]
        states = self.blocks[name].shape[2]
        within = tokens % models.BLOCK if states > 1 else tokens * 0
        return tokens, (blocks, *divmod(within, states))

    def _first_read(self, name, sequence):
        kind, tokens = self.kinds[name], sequence.computed
        if kind == "window":
            is_dflash = self.setup.draft == "dflash" and name.startswith("draft")
            end = sequence.prompt_tokens if is_dflash and not models.IS_LEGACY else tokens
            return min(max(end - models.WINDOW + 1 - self.setup.reread_tokens, 0), tokens)
        return {"recurrent": tokens - 1, "chunked": tokens - tokens % models.WINDOW}.get(kind, 0)

    def _resume(self, sequence):
        found = Resumption(sequence.computed)
        for name, kind in self.kinds.items() if sequence.computed else ():
            start = self._first_read(name, sequence)
            _, slots = self._slots(name, sequence, start, sequence.computed)
            expected = self._rows(name, sequence, slice(start, sequence.computed))
            if np.array_equal(self.blocks[name].numpy()[slots], expected):
                found.right_bytes[kind] += expected.nbytes
            else:
                found.wrong_layers.append(name)
        return found

    def _write(self, name, sequence, start, stop, *, is_rejected=False):
        tokens, slots = self._slots(name, sequence, start, stop)
        self.blocks[name].numpy()[slots] = self._rows(name, sequence, tokens) + is_rejected

    def _forward(self, sequence, count, drafts):
        """Returns the sampled tokens. Rejected drafts leave wrong bytes behind the accepted."""
        start, accepted = sequence.computed, min(next(self._acceptances), drafts)
        # In a pipeline, vLLM 0.33 schedules drafts before it knows the token that they follow.
        end = sequence.computed = start + max(count - drafts, 1) + accepted
        for name, kind in self.kinds.items():
            if kind != "recurrent":
                self._write(name, sequence, start, end)
                self._write(name, sequence, end, start + count, is_rejected=True)
                continue
            self._write(name, sequence, end - 1, end)
            # As vLLM's runner does, when accepted drafts pass a boundary.
            if accepted and start < (boundary := end - end % models.BLOCK):
                self._write(name, sequence, boundary - 1, boundary)
        return [SAMPLED] * (1 + accepted) * (end >= sequence.prefill_tokens)

    def _update(self, step):
        for name, blocks in self.blocks.items():
            if self.kinds[name] != "recurrent":
                blocks[step.new_block_ids_to_zero or []] = 0
        for blocks in self.blocks.values():
            for copy in step.kv_cache_block_copies or ():
                blocks[copy.dst_block_id] = blocks[copy.src_block_id]
        for identifier in step.free_encoder_mm_hashes:
            self.encoder_outputs.pop(identifier, None)
        for new in step.scheduled_new_reqs:
            self.items[new.req_id] = new.mm_features
            self._begin(new.req_id, new.prompt_token_ids, new.block_ids, new.num_computed_tokens)
            if new.prefill_token_ids:
                self.sequences[new.req_id].prefill_tokens = len(new.prefill_token_ids)
        known = step.scheduled_cached_reqs
        for index, request_id in enumerate(known.req_ids):
            sequence, added = self.sequences[request_id], known.new_block_ids[index]
            if request_id in getattr(known, "resumed_req_ids", ()):  # later, they count as new
                self._begin(request_id, sequence.prompt, added, known.num_computed_tokens[index])
            elif added:
                for table, blocks in zip(sequence.tables, added, strict=True):
                    table += blocks

    def _begin(self, request_id, prompt, tables, computed):
        self.sequences[request_id] = Sequence(request_id, prompt, tables, computed)
        self.resumptions[request_id] = self._resume(self.sequences[request_id])

    def _encode(self, step):
        for request_id, indices in step.scheduled_encoder_inputs.items():
            for item in (self.items[request_id][index] for index in indices):
                self.encoded.append(item.identifier)
                output = encoder_output(item.identifier, item.mm_position.length)
                self.encoder_outputs[item.identifier] = output

    def execute_model(self, step):
        self._update(step)
        self._spoil(step.kv_connector_metadata)
        self.kv.pre_forward(step)
        with self.ec.maybe_get_output(step) as ec_output:
            self._encode(step)
        sampled = []
        for request_id, count in step.num_scheduled_tokens.items():
            sequence = self.sequences[request_id]
            drafts = len(step.scheduled_spec_decode_tokens.get(request_id, ()))
            sampled.append(self._forward(sequence, count, drafts))
            self.resumptions[request_id].blocks |= set().union(*sequence.tables) - {0}
        self.batch = list(step.num_scheduled_tokens)
        index = {"req_id_to_index": {request_id: i for i, request_id in enumerate(self.batch)}}
        output = ModelRunnerOutput(
            req_ids=self.batch,
            **(index if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__ else {}),
            sampled_token_ids=sampled,
            kv_connector_output=self.kv.post_forward(step.finished_req_ids),
            ec_connector_output=ec_output,
        )
        if self.can_poll and (take_results := self.kv.transfer_results_taker()):
            # A GPU would still be computing here, and vLLM polls for transfers meanwhile.
            if self._frozen_server:
                os.kill(self._frozen_server, signal.SIGCONT)
                self._frozen_server = None
                wait_until(lambda: self.kv.poll() or not self.jobs, "the load ends")
            take_results(output)
        return output

    def take_draft_token_ids(self):
        return DraftTokenIds(self.batch, [[DRAFTED] * 3 for _ in self.batch])

    def shutdown(self):
        kv_transfer.ensure_kv_transfer_shutdown()
        ec_transfer.ensure_ec_transfer_shutdown()

    # For tests

    @property
    def can_poll(self):
        return hasattr(self.kv, "transfer_results_taker")

    def accept_drafts(self, counts):
        """In each step, the next of these counts of drafts turn out to be right."""
        self._acceptances = itertools.cycle(counts)

    def poll_after_thawing(self, server):
        self._frozen_server = server

    def spoil_save(self, group, end_token):
        self._spoilt = {(group, end_token)}

    def _spoil(self, metadata):
        for job in metadata.saves if self._spoilt else ():
            for index, page in enumerate(job.objects):
                if page[:2] in self._spoilt:
                    self._spoilt.clear()
                    job.objects[index] = page._replace(end_token=page.end_token - 1)

    @property
    def jobs(self):
        side = models.cairn_in(self.kv.kv_connector)._worker
        return len(side._loads._running) + len(side._saves._running)

    @property
    def saved_bytes(self):
        return models.cairn_in(self.kv.kv_connector)._store.counters.total("bytes", "save")

    @property
    def registrations(self):
        return models.cairn_in(self.kv.kv_connector)._store.client.own_status()["registrations"]

    @property
    def is_poisoned(self):
        return all(bool((blocks == -1).all()) for blocks in self.blocks.values())

    def poison(self):
        for blocks in self.blocks.values():
            blocks.fill_(-1)

    def read(self, attribute):
        return getattr(self, attribute)


def serve(pipe, make):
    """Makes an object, and calls its methods for the pipe's other end until that is closed."""
    target = None
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        try:
            target = target or make()
            call = partial(method, target) if callable(method) else getattr(target, method)
            pipe.send((True, call(*arguments)))
        except Exception:
            pipe.send((False, traceback.format_exc()))


def serve_worker(pipe, setup, config, rank, rendezvous):
    wrapper = WorkerWrapperBase(rank)
    wrapper.vllm_config, wrapper._worker_extension_cls = config, None

    def make():
        wrapper.worker = (setup.worker or WorkerDouble)(setup, config, rank, rendezvous)
        wrapper.init_device()
        return wrapper.worker

    with set_current_vllm_config(config):
        serve(pipe, make)
