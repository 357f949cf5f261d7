"""Layouts, and the digests that go into their identity. If a digest's definition changes, every
fingerprint that contains it changes, and engines miss all that is stored."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Layout:
    """The arguments of `Client.open()`."""

    description: dict[str, Any]
    sizes: dict[tuple[int, int], int] = field(default_factory=dict)

    def with_identity(self, **fields: Any) -> Layout:
        """A copy in which these fields of the identity are replaced or added."""
        identity = self.description.get("identity", {}) | fields
        return Layout(self.description | {"identity": identity}, self.sizes)

    def packed(self, are_bf16: Sequence[bool], log: logging.Logger | None = None) -> Layout:
        """A copy for the option `pack`. `are_bf16` tells for each group whether it holds only bf16
        values, and those groups are packed. If there are none, it logs a warning."""
        if not any(are_bf16):
            (log or logging.getLogger("cairnkv")).warning(
                'Cairn\'s option "pack" has no effect on %s: only blocks and snapshots that hold '
                "nothing but bf16 values are packed",
                self.description["name"],
            )
        groups = [
            group | {"pack": "bf16-v1"} if is_bf16 else group
            for group, is_bf16 in zip(self.description["groups"], are_bf16, strict=True)
        ]
        return Layout(self.description | {"groups": groups}, self.sizes)


def digest_json(value: object) -> str:
    """The SHA-256 of a JSON value. The order of a dict's keys does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def digest_files(files: Mapping[str, Path]) -> dict[str, str]:
    """The SHA-256 of each file, under the same name. Every byte is read, because new weights may
    have the path, size and modification time of the old ones."""
    with ThreadPoolExecutor() as threads:
        return dict(zip(files, threads.map(_digest_file, files.values()), strict=True))


def _digest_file(path: Path) -> str:
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        while data := file.read(1 << 20):
            hashed.update(data)
    return hashed.hexdigest()


def differences(ours: Any, theirs: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """The name of each field in which two layouts differ, and a text with its two values. The
    server compares layouts only when it diagnoses a miss, which is too late for start-up."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted(ours.keys() | theirs.keys()):
            yield from differences(ours.get(key), theirs.get(key), key)
    elif ours != theirs:
        yield name, "" if isinstance(ours, list) else f" ({ours!r} here, {theirs!r} there)"
