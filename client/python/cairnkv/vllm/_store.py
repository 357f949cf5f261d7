"""A connector's way to the server, which may be down at any time."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .. import Cache, Error, connect
from ._settings import Options
from ._vllm import log

_COMPLAINT_INTERVAL_S = 10
# A worker opens the layout during a step. If this is too short, its first transfer does the rest.
_OPEN_TIMEOUT_S = 0.05


@dataclass(frozen=True)
class Layout:
    """The arguments of `Client.open()`."""

    description: dict[str, Any]
    sizes: dict[tuple[int, int], int]


def _differences(ours: Any, theirs: Any, name: str = "") -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted(ours.keys() | theirs.keys()):
            yield from _differences(ours.get(key), theirs.get(key), key)
    elif ours != theirs:
        yield name if isinstance(ours, list) else f"{name} ({ours!r} here, {theirs!r} there)"


class Store:
    def __init__(self, options: Options) -> None:
        self.client = connect(options.server, options.transfer_timeout, lazy=True)
        self.layout: Layout | None = None
        self._options = options
        self._cache: Cache | None = None
        self._quiet_until: dict[str, float] = {}

    @property
    def cache(self) -> Cache:
        """Raises `Error` if the server refuses the layout."""
        return self._cache or self._open(_OPEN_TIMEOUT_S)

    def _open(self, timeout: float) -> Cache:
        if self.layout is None:
            raise Error("vLLM has not passed on its workers' description of the cache")
        self._cache = self.client.open(self.layout.description, self.layout.sizes, timeout=timeout)
        return self._cache

    def introduce(self, layout: Layout) -> None:
        """Opens the layout at start-up, and tells the operator what will not hit."""
        self.layout = layout
        try:
            cache = self._open(self._options.lookup_timeout)
            log.info("Cairn's layout is %s#%s", cache.name, cache.fingerprint)
            others = self.client.layouts(timeout=self._options.lookup_timeout)
        except Error as error:
            log.warning("Cairn's server cannot be used, so all misses until it can: %s", error)
            return
        for other in others:
            if other["name"] == cache.name and other["fingerprint"] != cache.fingerprint:
                self._compare(cache, other)

    def _compare(self, cache: Cache, other: dict[str, Any]) -> None:
        differences = ", ".join(_differences(cache.layout, other["layout"]))
        hint = " Give every engine the same PYTHONHASHSEED and --prefix-caching-hash-algo."
        log.warning(
            "Cairn also has %s#%s, which shares nothing with this engine. It differs in: %s.%s",
            other["name"],
            other["fingerprint"],
            differences,
            hint if "chain_root" in differences else "",
        )

    def complain(self, what: str, reason: object) -> None:
        """A dead server fails every call, which must not flood the log."""
        now = time.monotonic()
        if now >= self._quiet_until.get(what, 0):
            self._quiet_until[what] = now + _COMPLAINT_INTERVAL_S
            log.warning("A %s failed in Cairn, which costs a miss: %s", what, reason)
