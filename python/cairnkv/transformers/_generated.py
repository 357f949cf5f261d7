"""Collects the cache of the tokens that generate() adds, for the option `save_generated`."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ._groups import Group, Snapshots, Updates, recording, row_updates
from ._model import DynamicCache, Tensor
from ._requests import Request


@dataclasses.dataclass
class Answer:
    """One sequence of the batch, up to the last boundary that it has reached."""

    row: int
    sequence: int
    tokens: list[int]  # with the prompt's, and without padding
    snapshot: list[Tensor]


class Generated:
    """generate() calls it after each step as a stopping criterion, but it never stops a sequence.

    It is not for beam search, where a sequence's history changes from step to step.
    """

    def __init__(
        self, request: Request, cache: DynamicCache, groups: Sequence[Group], block_tokens: int
    ) -> None:
        self._request, self._cache, self._groups = request, cache, groups
        self._block_tokens = block_tokens
        self._end_tokens = request.end_tokens
        self._updates: Updates = {}
        self._answers: dict[int, Answer] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with recording(self._cache) as self._updates:
            yield

    def __call__(self, sequences: Tensor, scores: object, **_: Any) -> Tensor:
        columns = sequences.shape[1] - 1  # the model has not seen the newest token yet
        for sequence in range(len(sequences)):
            row = sequence // self._request.copies
            if (columns - self._request.padding[row]) % self._block_tokens == 0:
                self._reach_boundary(row, sequence, sequences[sequence, :columns].tolist())
        return torch.zeros(len(sequences), dtype=torch.bool, device=sequences.device)

    def _reach_boundary(self, row: int, sequence: int, tokens: list[int]) -> None:
        # A finished sequence is fed padding until the others finish, which no prompt will repeat.
        has_finished = not self._end_tokens.isdisjoint(tokens[self._request.tokens.shape[1] :])
        if has_finished or self._cache.get_seq_length() != len(tokens):
            return
        last = self._groups[-1]
        snapshot = last.copy_row(self._cache, sequence) if isinstance(last, Snapshots) else []
        unpadded = tokens[self._request.padding[row] :]
        self._answers[sequence] = Answer(row, sequence, unpadded, snapshot)

    def answers(self) -> list[Answer]:
        return list(self._answers.values())

    def tensors(self, answer: Answer, head: Updates, start_token: int) -> list[list[Tensor]]:
        """For each group, what to save from the boundary `start_token` on. `head` has what the row
        computed alone after that boundary, before it joined the batch."""
        own = row_updates(self._updates, answer.sequence)
        updates = {index: [*head.get(index, ()), *added] for index, added in own.items()}
        count = len(answer.tokens) - start_token
        return [
            answer.snapshot
            if isinstance(group, Snapshots)
            else [tensor[:count] for tensor in group.extract(self._cache, updates)]
            for group in self._groups
        ]
