"""The adapter's options, and the layout that follows from them."""

import dataclasses
import importlib.metadata
import re
from collections.abc import Mapping
from typing import Any

from .. import connector
from ._keys import RANKS_MAX


@dataclasses.dataclass(frozen=True)
class Options(connector.Options):
    ranks: str | None = None


def parse_options(given: Mapping[str, Any]) -> Options:
    """Raises ValueError, which stops LMCache's start."""
    options = Options.parse(given)
    if options.weights_id is None:
        raise ValueError(
            "LMCache does not tell Cairn which weights computed a cache. Name them in "
            '"adapter_params", as in "weights_id": "my-model-rev-1", and use a new name whenever '
            "they change."
        )
    if options.pack:
        raise ValueError(
            "Remove Cairn's option \"pack\": LMCache's chunks are stored as blobs, which Cairn "
            "does not pack."
        )
    return dataclasses.replace(options, ranks=_normal_ranks(options.ranks or ""))


def _normal_ranks(text: str) -> str:
    """An engine that is spread over several LMCache servers numbers its ranks from 0 on each, so
    different ranks have equal keys. Only the operator can tell those servers apart."""
    if text.strip().lower() == "all":
        return "all"
    if match := re.fullmatch(r"\s*([0-9]{1,6})\s*(?:-\s*([0-9]{1,6})\s*)?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= last:
            return f"{first}-{last}"
    raise ValueError(
        "LMCache does not tell Cairn which of an engine's ranks this LMCache server serves. If it "
        'serves all of them, put "ranks": "all" in "adapter_params". If an engine uses several '
        'LMCache servers, give each its own range, as in "ranks": "8-15".'
        + (f" {text!r} is neither." if text else "")
    )


def layout_for(options: Options) -> connector.Layout:
    """LMCache's keys have no position in a prompt, so its chunks can only be blobs."""
    identity = {
        "weights_id": options.weights_id,
        "ranks": options.ranks,
        # LMCache decides the order of a chunk's bytes.
        "lmcache": importlib.metadata.version("lmcache"),
    }
    groups = [{"kind": "blob", "shards": RANKS_MAX}]
    return connector.Layout({"name": "lmcache", "identity": identity, "groups": groups})
