"""Knows, in the scheduler's process, which weights of a LoRA adapter each request runs on.

vLLM's hashes cover an adapter's name and path. A worker finds the weights by the adapter's id, and
reads the path again after an eviction or with `load_inplace`. So one name may stand for several
weights, and vLLM's own caches mix their blocks. This module needs only the executor, so any
connector can use it:

1. At start-up, get `EngineAdapters.of_this_engine()`. If that is None, skip requests with adapters.
2. Before a request's lookup, call `follow`, and defer the request until `is_ready`. Skip it if its
   `digest` is None. Begin again if it `has_changed`.
3. Use `chain_for(digest, hashes)` as the request's chain.
4. Delay a save until `has_checked` the step that computed it. Drop it if the request's adapter
   `has_changed`, or if it has reused vLLM's caches and `digest_in_cache` is not its digest.
"""

from __future__ import annotations

import collections
import hashlib
import itertools
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cairnkv_vllm_plugin as plugin

from ..connector._outages import printable
from . import _calls as calls
from . import _identity as identity
from . import _rank_adapters as ranks
from . import _settings as settings
from ._rank_adapters import Adapter, Digests
from ._vllm import Config, SchedulerOutput, log

# These decide which of an adapter's tensors are applied, and how.
_SETTINGS = (
    *("target_modules", "enable_embedding_modules", "enable_tower_connector_lora"),
    *("enable_mixed_moe_lora_format", "enable_moe_shared_loras"),
)
# An adapter that was loaded for a lookup counts against --max-loras until it runs, or this long.
_RESERVED_S = 1.0


def chain_for(digest: str | None, hashes: Iterable[bytes]) -> list[bytes]:
    """The chain of a request whose adapter has this digest, or which has no adapter."""
    if digest is None:
        return list(hashes)
    prefix = bytes.fromhex(digest)
    return [hashlib.sha256(prefix + one).digest() for one in hashes]


@dataclass(eq=False)
class RequestAdapter:
    """One request's adapter. It is kept up to date for as long as the caller refers to it."""

    adapter: Adapter
    is_asked: bool = False
    is_answered: bool = False
    digest: str | None = None  # None if the weights cannot be told
    has_changed: bool = False  # the request may run, or have run, on other weights too


class _Step(NamedTuple):
    number: int
    adapters: list[Adapter]


@dataclass
class _Question:
    number: int
    requests: list[RequestAdapter]
    reply: Any = None  # a future of each rank's `Digests`

    @property
    def answers(self) -> list[Digests] | None:
        return self.reply.result() if self.reply.done() and all(self.reply.result()) else None


def _why_unknown(config: Config) -> str | None:
    if config.parallel_config.distributed_executor_backend not in ("mp", "uni"):
        return "the executor may reorder calls: use --distributed-executor-backend mp"
    return settings.why_weights_are_unknown(config)


class EngineAdapters:
    """Each engine has one. It never waits for a digest, and asks the workers nothing while all
    requests use adapters that the workers have already.

    Workers run calls in order. So it queues the steps, its questions and the other calls in that
    order, and works through the queue as the answers arrive.
    """

    def __init__(self, executor: Any) -> None:
        config = executor.vllm_config.lora_config
        self.steps = 0  # that the executor has started
        self._executor, self._max_adapters = executor, config.max_loras
        self._settings = {name: getattr(config, name, None) for name in _SETTINGS}
        # vLLM then also caches the encoder's outputs, under the adapter's name alone in some
        # releases, and keeps them through a reset of its prefix cache.
        self._adapts_encoder = bool(self._settings["enable_tower_connector_lora"])
        self._queue: collections.deque[_Step | _Question | None] = collections.deque()
        self._question_numbers = itertools.count()
        self._was_called = False  # since the last question
        self._resident: dict[int, str | None] = {}  # by id, as of the last answer
        self._may_have_loaded = False  # between that answer and the head of the queue
        self._unchecked: list[_Step] = []  # the steps between the two
        self._in_cache: dict[tuple[str, str], set[str | None]] = {}  # by `_cache_key`
        self._running: dict[str, Adapter] = {}  # by request
        self._followed: weakref.WeakSet[RequestAdapter] = weakref.WeakSet()
        self._wanted: dict[RequestAdapter, None] = {}  # by the step that is being scheduled
        self._reserved: dict[int, float] = {}  # by id, until when
        self._call(ranks.forget)  # from here on, the workers watch their loads
        self._execute, executor.execute_model = executor.execute_model, self._watch_step
        calls.watch(executor, self._note_call)

    @classmethod
    def of_this_engine(cls) -> EngineAdapters | None:
        """Call it while the engine starts. None if it has no adapters, or they cannot be told."""
        executor = plugin.find("executor")
        if not hasattr(executor, "cairn_adapters"):
            executor.cairn_adapters = None
            if executor.vllm_config.lora_config is None:
                return None
            if reason := _why_unknown(executor.vllm_config):
                log.warning("Cairn skips requests with a LoRA adapter, as %s", reason)
            else:
                executor.cairn_adapters = cls(executor)
        found: EngineAdapters | None = executor.cairn_adapters
        return found

    # For connectors

    def follow(self, adapter: Adapter) -> RequestAdapter:
        request = RequestAdapter(adapter)
        self._followed.add(request)
        return request

    def is_ready(self, request: RequestAdapter) -> bool:
        """Whether the request has its answer. Call it only while a step is being scheduled: the
        workers may then load the adapter before that step, which they must not while asleep."""
        self._catch_up()
        adapter = request.adapter
        if not request.is_asked:
            is_current = not (self._queue or self._may_have_loaded or adapter.load_inplace)
            if is_current and adapter.lora_int_id in self._resident:
                self._answer(request, self._resident[adapter.lora_int_id])
            else:
                self._wanted[request] = None
        return request.is_answered

    def has_checked(self, step: int) -> bool:
        """Whether the other answers account for all steps up to this value of `steps`."""
        self._catch_up()
        ahead = (one.number for one in (*self._unchecked, *self._queue) if isinstance(one, _Step))
        return step < next(ahead, self.steps + 1)

    def digest_in_cache(self, adapter: Adapter) -> str | None:
        """The weights behind all that vLLM has cached under this adapter's hashes, if the same."""
        found = self._in_cache.get(self._cache_key(adapter), set())
        return next(iter(found)) if len(found) == 1 else None

    def note_reset(self) -> None:
        """vLLM has emptied every cache from which a request could reuse blocks."""
        if self._adapts_encoder:
            return
        self._in_cache.clear()
        for request in self._followed:
            if request.digest and not request.has_changed:
                self._note_in_cache(request.adapter, {request.digest})

    # What the executor does

    def _call(self, function: Callable[..., Any], *arguments: Any, non_block: bool = False) -> Any:
        """Bypasses all that watch the executor's calls, which would suspect new weights."""
        executor = self._executor
        return type(executor).collective_rpc(
            executor, function, args=arguments, non_block=non_block
        )

    def _note_call(self, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if method in calls.OF_A_BATCH or calls.is_cairns(method):
            return
        self._was_called = True
        if not self._queue or self._queue[-1] is not None:
            self._queue.append(None)
        # A load that is in progress must learn of this before the workers can answer.
        if method in ("add_lora", "remove_lora"):
            for given in (*args, *kwargs.values()):  # an adapter, or its id
                if getattr(given, "load_inplace", True):
                    self._note_change(getattr(given, "lora_int_id", given))
        elif method not in calls.UPDATES and not calls.keeps_weights(method, args, kwargs):
            self._note_change(None)
            if any(self._call(ranks.forget)):
                log.warning(
                    "The call %s may change the LoRA adapters that vLLM has loaded. Cairn skips "
                    "their requests until each is loaded again, as with load_inplace.",
                    calls.name_of(method),
                )

    def _note_change(self, adapter_id: int | None) -> None:
        for request in self._followed:
            if request.is_asked and adapter_id in (None, request.adapter.lora_int_id):
                request.has_changed = True

    def _watch_step(self, step: SchedulerOutput, *arguments: Any, **keywords: Any) -> Any:
        for request_id in step.finished_req_ids:
            self._running.pop(request_id, None)
        for new in step.scheduled_new_reqs:
            if new.lora_request:
                self._running[new.req_id] = new.lora_request
                self._reserved.pop(new.lora_request.lora_int_id, None)
        used = [self._running[id] for id in step.num_scheduled_tokens if id in self._running]
        # Only here may an adapter be loaded: until a step has sampled, it needs those that it has.
        self._ask({adapter.lora_int_id for adapter in used})
        self.steps += 1
        if used:
            self._queue.append(_Step(self.steps, used))
        return self._execute(step, *arguments, **keywords)

    # Questions to the workers

    def _ask(self, in_use: set[int]) -> None:
        """`in_use` has the ids of the next step's adapters."""
        self._catch_up()
        questions = [one for one in self._queue if isinstance(one, _Question)]
        due = [one for one in questions if one.reply.done() and not one.answers]
        wanted = [one for one in self._wanted if self._may_load(one.adapter, in_use)]
        self._wanted = {}
        if wanted or self._was_called or (self._may_have_loaded and not questions):
            self._was_called = False
            self._queue.append(new := _Question(next(self._question_numbers), wanted))
            questions, due = [*questions, new], [*due, new]
        for request in wanted:
            request.is_asked = True
        for question in due:
            adapters = {one.adapter.lora_int_id: one.adapter for one in question.requests}
            arguments = question.number, questions[0].number, list(adapters.values())
            question.reply = self._call(ranks.answer, *arguments, non_block=True)

    def _may_load(self, adapter: Adapter, in_use: set[int]) -> bool:
        """Keeps to --max-loras. A burst of requests would otherwise evict the adapters of running
        ones, which the workers would read again from files that may have changed or gone."""
        now, adapter_id = time.monotonic(), adapter.lora_int_id
        self._reserved = {id: until for id, until in self._reserved.items() if until > now}
        has_room = len({adapter_id, *self._reserved, *in_use}) <= self._max_adapters
        if adapter_id not in self._resident and has_room:
            self._reserved.setdefault(adapter_id, now + _RESERVED_S)
        return adapter_id in self._resident or adapter_id in self._reserved

    def _catch_up(self) -> None:
        while self._queue:
            head = self._queue[0]
            if isinstance(head, _Question):
                if not (answers := head.answers):
                    return
                self._learn(head, answers)
            elif head is None:
                self._may_have_loaded = True
            elif self._may_have_loaded or any(map(self._needs_load, head.adapters)):
                self._may_have_loaded = True
                self._unchecked.append(head)
            else:
                for adapter in head.adapters:
                    self._note_in_cache(adapter, {self._resident[adapter.lora_int_id]})
            self._queue.popleft()

    def _needs_load(self, adapter: Adapter) -> bool:
        return bool(adapter.load_inplace or adapter.lora_int_id not in self._resident)

    def _of_all(self, digests: list[str | None]) -> str | None:
        """Ranks differ where each has its own experts. Otherwise the TP size must not count."""
        if None in digests:
            return None
        return identity.digest([digests if len(set(digests)) > 1 else digests[0], self._settings])

    def _learn(self, question: _Question, answers: list[Digests]) -> None:
        loaded = {
            id: self._of_all([rank.loaded.get(id, rank.resident.get(id)) for rank in answers])
            for id in {id for rank in answers for id in rank.loaded}
        }
        for adapter in (adapter for step in self._unchecked for adapter in step.adapters):
            id = adapter.lora_int_id
            candidates = {known[id] for known in (self._resident, loaded) if id in known}
            self._note_in_cache(adapter, candidates or {None})
        for request in self._followed:
            if request.is_answered and request.adapter.lora_int_id in loaded:
                request.has_changed |= loaded[request.adapter.lora_int_id] != request.digest
        for request in question.requests:
            id = request.adapter.lora_int_id
            self._answer(request, self._of_all([rank.asked[id] for rank in answers]))
        self._resident = {
            id: self._of_all([rank.resident[id] for rank in answers])
            for id in answers[0].resident
            if all(id in rank.resident for rank in answers)
        }
        self._may_have_loaded, self._unchecked = False, []

    def _answer(self, request: RequestAdapter, digest: str | None) -> None:
        request.is_asked = request.is_answered = True
        request.digest = digest
        if digest:  # a load may now bring such blocks, even if the request never runs
            self._note_in_cache(request.adapter, {digest})

    def _note_in_cache(self, adapter: Adapter, digests: set[str | None]) -> None:
        known = self._in_cache.setdefault(self._cache_key(adapter), set())
        for digest in filter(None, digests - known):  # for `cairnctl explain --lora`
            named = f"{adapter.lora_name}={adapter.lora_path}#{digest}"
            log.info("Cairn knows the adapter %s", printable(named))
        known.update(digests)

    def _cache_key(self, adapter: Adapter) -> tuple[str, str]:
        return adapter.lora_name, "" if self._adapts_encoder else adapter.lora_path
