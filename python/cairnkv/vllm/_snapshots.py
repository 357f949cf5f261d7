"""Chooses where a prompt's recurrent states and windows are kept, so that others can resume."""

from ._vllm import Request


class Snapshots:
    """The positions for one request. vLLM keeps a snapshot at `request.shared_prefix_boundary`.
    That field has room for one position, so `advance` moves it from each to the next."""

    def __init__(self, request: Request, interval: int, grid: int) -> None:
        """`interval` may be 0, for forks only. vLLM rounds a position down to the `grid`."""
        self._request, self._grid = request, grid
        self._regular = range(interval, request.num_prompt_tokens, interval) if interval else ()
        self._forks: set[int] = set()
        self._given = 0

    @property
    def positions(self) -> set[int]:
        return {*self._forks, *self._regular}

    def add_fork(self, tokens: int) -> None:
        if tokens > 0:
            self._forks.add(tokens)

    def point_ahead(self, hashed_tokens: int, block_tokens: int) -> None:
        """Points vLLM to the answer's next boundary, since any may turn out to be its last."""
        self._given = (hashed_tokens // block_tokens + 1) * block_tokens
        self._request.shared_prefix_boundary = self._given

    def advance(self, computed: int) -> None:
        """Points vLLM to the first position that the request has yet to reach."""
        if self._request.shared_prefix_boundary != self._given:
            self.add_fork(self._request.shared_prefix_boundary)  # vLLM has found one by itself
        ahead = (p for p in self.positions if p // self._grid * self._grid > computed)
        # At the request's end, vLLM protects the state at this field from early eviction.
        self._given = min(ahead, default=max(self._forks, default=0))
        self._request.shared_prefix_boundary = self._given
