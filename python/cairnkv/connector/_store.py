"""A connector's access to the server. A server that is down costs misses, and nothing else."""

from __future__ import annotations

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from .. import Buffer, Cache, Error, Hit, Starter, Status, Statuses, Transfer, connect
from ._counters import Counters
from ._identity import Layout, differences
from ._options import Options
from ._outages import OutageLog, printable
from ._task import Steps, Task

# For calls within an engine's step. If an open needs longer, the next transfer completes it.
_STEP_TIMEOUT_S = 0.05
_NAME_BYTES_MAX = 79

Advice: TypeAlias = str | Callable[[dict[str, Any], dict[str, Any]], str]


def _default_name(engine: str | None) -> str | None:
    """None leaves the choice to libcairn."""
    if not engine or os.environ.get("CAIRN_CLIENT_NAME"):
        return None
    return re.sub(r"[^!-~]", "?", f"{engine}@{os.uname().nodename}")[:_NAME_BYTES_MAX]


class Store:
    """Any thread may use it. libcairn connects in the background, and again after each outage."""

    def __init__(
        self,
        options: Options,
        log: logging.Logger | None = None,
        counters: Counters | None = None,
        *,
        engine: str | None = None,
    ) -> None:
        """Unless the user has named the client, its name is ENGINE@HOST."""
        self.client = connect(
            options.server,
            options.transfer_timeout,
            lazy=True,
            secret_file=options.secret_file and os.path.expanduser(options.secret_file),
            tls_ca_file=options.tls_ca_file and os.path.expanduser(options.tls_ca_file),
            name=options.client_name or _default_name(engine),
        )
        self.counters = counters or Counters()
        self.layout: Layout | None = None
        self._lookup_timeout = options.lookup_timeout
        self._log = log or logging.getLogger("cairnkv")
        self._outages = OutageLog(self._log)
        self._lock = threading.RLock()  # makes `layout` and `_cache` change together
        self._cache: Cache | None = None
        self._transport_to_log: Buffer | None = None

    def close(self) -> None:
        """Cancels the tasks that still run."""
        self.client.close()

    def use(self, layout: Layout | None) -> None:
        """Later calls use this layout, and fail if it is None. Running calls keep the old one."""
        with self._lock:
            if layout != self.layout:
                self.layout, self._cache = layout, None

    def open(self, timeout: float) -> Cache:
        """Raises `Error` if there is no layout or it is refused, but not if the server is down."""
        with self._lock:
            if self.layout is None:
                raise Error("the layout of this engine's cache is not known")
            self._cache = self._cache or self.client.open(
                self.layout.description, self.layout.sizes, timeout=timeout
            )
            return self._cache

    @property
    def cache(self) -> Cache:
        return self.open(_STEP_TIMEOUT_S)

    def start_with(self, layout: Layout, advice: Mapping[str, Advice] = {}) -> None:
        """Uses an engine's first layout, and warns of the server's other layouts of that name.
        `advice` has, by the name of a field, what to tell the operator if that field differs:
        a sentence, or a function that makes one from this layout and the other.
        Raises `Error` for an invalid layout, with which no prompt could ever hit."""
        self.use(layout)
        try:
            cache = self.open(self._lookup_timeout)
            self._log.info("Cairn's layout is %s#%s", cache.name, cache.fingerprint)
            others = self.client.layouts(timeout=self._lookup_timeout)
        except Error as error:
            if error.status == Status.BAD_LAYOUT:
                raise
            self._log.warning("Cairn's server cannot be used, so prompts miss for now: %s", error)
            return
        for other in others:
            if other["name"] == cache.name and other["fingerprint"] != cache.fingerprint:
                found = list(differences(cache.layout, other["layout"]))
                fields = printable(", ".join(name + values for name, values in found))
                due = dict.fromkeys(advice[name] for name, _ in found if name in advice)
                layouts = cache.layout, other["layout"]
                sentences = (one if isinstance(one, str) else one(*layouts) for one in due)
                hints = printable("".join(f" {sentence}" for sentence in sentences if sentence))
                self._log.warning(
                    "Cairn also has %s#%s, which shares nothing with this engine. "
                    "It differs in: %s.%s",
                    *(cache.name, other["fingerprint"], fields, hints),
                )

    def log_transport(self, memory: Buffer) -> None:
        """Logs how this memory's bytes move. If the server is down, the next success does so."""
        self._transport_to_log = memory
        if error := self._log_transport(self._lookup_timeout):
            self._log.info("Cairn will log its data path once it has reached its server: %s", error)

    def _log_transport(self, timeout: float) -> Error | None:
        if (memory := self._transport_to_log) is None:
            return None
        try:
            name, reason = self.client.explain_path(memory, timeout=timeout)
        except Error as error:
            return error
        self._transport_to_log = None
        level = logging.WARNING if name == "staged" or "plain copies" in reason else logging.INFO
        self._log.log(level, "Cairn's data path is %s: %s", name, reason)
        return None

    def attempt(self, operation: str, subject: str = "") -> Attempt:
        """`operation` is "lookup", "load" or "save". The log shows `subject` with a failure."""
        return Attempt(self, operation, subject)

    def lookup(
        self, chain: Sequence[bytes], limit_tokens: int, request_id: str | None = None
    ) -> Hit | None:
        """Waits for `lookup_timeout` at most. Returns None if the lookup fails."""
        with self.attempt("lookup") as attempt:
            hit = self.cache.lookup(
                chain, limit_tokens, request_id=request_id, timeout=self._lookup_timeout
            )
            attempt.count_lookup(is_hit=hit.tokens > 0)
            return hit
        return None

    def start(
        self, operation: str, begin: Callable[[Starter], Transfer[Statuses]], subject: str = ""
    ) -> Task[bool]:
        """Attempts one put or get in the background. The result tells if every object succeeded."""

        def steps() -> Steps[bool]:
            with self.attempt(operation, subject) as attempt:
                yield (transfer := begin(self.cache.start()))
                attempt.check(transfer.result())
                return True
            return False

        return Task(steps())


class Attempt:
    """A `with` block around one operation. A `cairnkv.Error` ends the block and is counted and
    logged, but does not propagate. So the code after the block handles the miss."""

    def __init__(self, store: Store, operation: str, subject: str) -> None:
        self._store, self._operation, self._subject = store, operation, subject
        self._began = time.monotonic()

    def check(self, statuses: Statuses) -> None:
        """Counts the bytes of a put or get, and fails the attempt if any object has failed."""
        if statuses.moved_bytes:
            self._store.counters.add("bytes", self._operation, statuses.moved_bytes)
        if failed := [status for status in statuses if not status]:
            reason = f"{len(failed)} of {len(statuses)} objects: {failed[0]} {statuses.reason}"
            raise Error(reason.strip(), failed[0])

    def count_lookup(self, *, is_hit: bool) -> None:
        self._store.counters.add("lookups", "hit" if is_hit else "miss")

    def __enter__(self) -> Attempt:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        store, operation = self._store, self._operation
        if error is None:
            store.counters.add("duration_seconds", operation, time.monotonic() - self._began)
            store._outages.succeeded(operation)
            store._log_transport(_STEP_TIMEOUT_S)
        elif isinstance(error, Error):
            store.counters.add("failures", operation)
            reason = f"{self._subject}: {error}" if self._subject else str(error)
            store._outages.failed(operation, error.status, reason)
        return isinstance(error, Error)
