"""The answer to a lookup."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from ._library import CData
from ._results import Position
from ._status import Error

if TYPE_CHECKING:
    from ._cache import Cache

# After Ctrl-C, a frozen server must not hold the program up again.
_INTERRUPTED_RELEASE_S = 0.02


class Hit:
    """The answer to a lookup. Leaving its `with` block releases its hold."""

    def __init__(self, cache: Cache, hit: CData, timeout: float | None) -> None:
        self.tokens: int = hit.tokens
        self.attention_tokens: int = hit.attention_tokens
        self.objects: list[Position] = [
            (position.group, position.shard, position.end_token)
            for position in hit.objects[0 : hit.object_count]
        ]
        # Empty, unless the lookup had `every_boundary`.
        self.resumable_tokens: tuple[int, ...] = tuple(
            hit.resumable_tokens[0 : hit.resumable_count]
        )
        self.hold: int = hit.hold  # 0: nothing is held
        self._cache = cache
        self._timeout = timeout

    def release(self, *, timeout: float | None = None) -> None:
        """Ends the hold. It may be repeated, and has the lookup's timeout by default."""
        if self.hold:
            timeout = self._timeout if timeout is None else timeout
            self._cache.release_hold(self.hold, timeout=timeout)
            self.hold = 0

    def __enter__(self) -> Hit:
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        is_interrupted = kind is not None and not issubclass(kind, Exception)
        # A hold that cannot be released expires, or has died with its server.
        with contextlib.suppress(Error):
            self.release(timeout=_INTERRUPTED_RELEASE_S if is_interrupted else None)

    def __repr__(self) -> str:
        return f"<Hit of {self.tokens} tokens in {len(self.objects)} objects>"
