"""Loads and saves a model's groups. Whatever goes wrong with the server costs only a miss."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import Cache, Client, Error, Hit, Status
from ..connector import Layout, Options, Store, Task
from ._groups import Group, devices_of
from ._model import Tensor

_LOAD_ATTEMPTS = 2
_OPEN_ADAPTERS_MAX = 256  # the layout of any other adapter is opened again when it is used


@dataclasses.dataclass
class Counts:
    """What a `PrefixCache` has done so far."""

    prompt_tokens: int = 0  # of the prompts that were not bypassed
    restored_tokens: int = 0
    saved_bytes: int = 0
    failed_loads: int = 0
    failed_saves: int = 0
    bypassed_calls: int = 0


class Prefix(NamedTuple):
    tokens: int = 0
    fork_tokens: int = 0  # where the prompt forks from the stored attention blocks
    tensors: Sequence[Sequence[Tensor]] = ()  # for each group


class Prompt(NamedTuple):
    """Names the objects of a run of tokens."""

    adapter: str | None  # its digest
    cache: Cache  # of that adapter's layout
    chain: Sequence[bytes]


class Save(NamedTuple):
    prompt: Prompt
    tensors: Sequence[Sequence[Tensor]]  # for each group
    end_token: int


class PrefixStore:
    """Each process has its own, which any thread may use."""

    def __init__(self, options: Options, layout: Layout, groups: Sequence[Group]) -> None:
        self._store = Store(options, engine="transformers")
        self._store.use(layout)
        self.cache: Cache = self._store.open(options.transfer_timeout)
        client, timeout = self._store.client, options.transfer_timeout

        @functools.lru_cache(_OPEN_ADAPTERS_MAX)
        def open_adapter(adapter: str) -> Cache:
            return client.open(layout.with_identity(adapter=adapter).description, timeout=timeout)

        self._open_adapter = open_adapter
        self._unflushed_adapters: set[str | None] = set()
        self.counters = self._store.counters
        self._groups = groups
        self._block_tokens: int = layout.description["unit_tokens"]
        self._lock = threading.RLock()
        self._saves: list[Task[bool]] = []
        self._checksums: list[concurrent.futures.Future[bool]] = []
        self._failed_saves_at_flush = 0.0
        for device in devices_of(groups):
            _prepare_transfers(self._store.client, device)

    def counts(self) -> Counts:
        self.collect_saves()
        total = self.counters.total
        return Counts(
            prompt_tokens=int(total("prompt_tokens")),
            restored_tokens=int(total("loaded_tokens")),
            saved_bytes=int(total("bytes", "save")),
            failed_loads=int(total("failures", "lookup") + total("failures", "load")),
            failed_saves=int(total("failures", "save")),
            bypassed_calls=int(total("bypassed_calls")),
        )

    def cache_of(self, adapter: str | None) -> Cache:
        """Each adapter has a layout of its own. Raises `Error` if the server refuses it."""
        return self.cache if adapter is None else self._open_adapter(adapter)

    def load(self, prompt: Prompt) -> Prefix:
        limit = len(prompt.chain) * self._block_tokens
        for _ in range(_LOAD_ATTEMPTS):
            hit, statuses = self._lookup(prompt, limit), None
            if hit is None:
                break
            with hit:
                if not hit.tokens:
                    return Prefix(0, hit.attention_tokens)
                with self._store.attempt("load") as attempt:
                    tensors, wanted = self._allocate(hit)
                    attempt.check(statuses := prompt.cache.get(prompt.chain, wanted))
                    return Prefix(hit.tokens, hit.attention_tokens, tensors)
            if statuses is None:
                break
            # The objects before the first failed one may still make a hit.
            limit = min(one[2] for one, ok in zip(wanted, statuses, strict=True) if not ok) - 1
        return Prefix()

    def _lookup(self, prompt: Prompt, limit_tokens: int) -> Hit | None:
        with self._store.attempt("lookup"):
            return prompt.cache.lookup(prompt.chain, limit_tokens)
        return None

    def _allocate(self, hit: Hit) -> tuple[list[list[Tensor]], list[tuple[int, int, int, Any]]]:
        tensors, wanted = [], []
        for number, group in enumerate(self._groups):
            count = sum(position[0] == number for position in hit.objects)
            tensors.append(group.empty(count * self._block_tokens))
            wanted += self._objects(number, tensors[-1], hit.tokens)
        return tensors, wanted

    def _objects(
        self, number: int, tensors: Sequence[Tensor], end_token: int
    ) -> list[tuple[int, int, int, Any]]:
        """The objects of one group's tensors, of which the last ends at `end_token`."""
        buffers = self._groups[number].objects(tensors, self._block_tokens)
        first = end_token - (len(buffers) - 1) * self._block_tokens
        return [(number, 0, first + i * self._block_tokens, one) for i, one in enumerate(buffers)]

    def save(self, save: Save) -> None:
        """Returns at once. Nothing may write to the tensors from now on."""
        (adapter, cache, chain), tensors, end_token = save
        objects = [one for n, own in enumerate(tensors) for one in self._objects(n, own, end_token)]
        put = self._store.start("save", lambda _: cache.start().put(chain, objects, wait=False))
        with self._lock:
            self._saves.append(put)
            self._unflushed_adapters.add(adapter)
            self.collect_saves()

    def collect_saves(self) -> None:
        """Counts the saves that have ended, and frees their tensors."""
        with self._lock:
            self._saves = [save for save in self._saves if not save.done()]

    def add_checksum(self, checksum: concurrent.futures.Future[bool]) -> None:
        """A running checksum may still start saves, so `wait` must wait for it too."""
        with self._lock:
            self._checksums = [one for one in self._checksums if not one.done()] + [checksum]

    def wait(self) -> None:
        concurrent.futures.wait(self._checksums)
        self.wait_for_puts()

    def wait_for_puts(self) -> None:
        with self._lock:
            begun = list(self._saves)
        for save in begun:
            save.wait()
        self.collect_saves()

    def flush(self, timeout: float | None) -> None:
        concurrent.futures.wait(self._checksums)
        with self._lock:
            adapters, self._unflushed_adapters = self._unflushed_adapters | {None}, set()
        self.wait_for_puts()
        # Before the call, so that one outage fails one flush.
        with self._lock:
            failed = self.counters.total("failures", "save")
            failed_before, self._failed_saves_at_flush = self._failed_saves_at_flush, failed
        try:
            for adapter in adapters:
                self.cache_of(adapter).flush(timeout=timeout)
        except BaseException:
            with self._lock:
                self._unflushed_adapters |= adapters
            raise
        if failed > failed_before:
            raise Error("some saves since the last flush failed; the log says why", Status.MISS)


def _prepare_transfers(client: Client, device: Any) -> None:
    """Registering any GPU memory page-locks a local server's pool, before a prompt waits."""
    tensor = torch.empty(1, device=device)
    # Transfers work without it, and report their own failures.
    with contextlib.suppress(Error):
        client.register(tensor.data_ptr(), tensor.nbytes)
        client.unregister(tensor.data_ptr())
