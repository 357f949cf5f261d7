"""The adapter's options, the engines that they admit, and the layout that follows from them."""

import dataclasses
import importlib.metadata
import re
from collections.abc import Mapping
from typing import Any

from .. import Error, connector
from .. import _lmcache_marks as marks

RANKS_MAX = 256  # LMCache's keys have one byte for the rank

_USE_RANKS = 'its own range of ranks in "adapter_params", as in "ranks": "8-15"'


@dataclasses.dataclass(frozen=True)
class Options(connector.Options):
    ranks: str | None = None
    trust_engines: bool = False


def _fault_of(options: Options) -> str | None:
    if options.pack:
        return (
            "Remove Cairn's option \"pack\": LMCache's chunks are stored as blobs, which Cairn "
            "does not pack."
        )
    if not options.trust_engines:
        return options.weights_id and (
            "Remove Cairn's option \"weights_id\". LMCache's server cannot tell when weights "
            "change, so each engine identifies its own through CairnLMCacheConnector. For other "
            'engines, whose weights never change, add "trust_engines": true.'
        )
    if options.weights_id is None:
        return (
            'With "trust_engines", Cairn cannot tell which weights computed a cache. Name them, as '
            'in "weights_id": "my-model-rev-1", and use a new name whenever they change.'
        )
    if options.ranks is None:
        return (
            'With "trust_engines", Cairn cannot tell which of an engine\'s ranks this LMCache '
            'server serves. If it serves all of them, add "ranks": "all". If an engine uses '
            f"several LMCache servers, give each {_USE_RANKS}."
        )
    return None


def parse_options(given: Mapping[str, Any]) -> Options:
    """Raises ValueError, which stops LMCache's start."""
    options = Options.parse(given)
    if fault := _fault_of(options):
        raise ValueError(fault)
    return dataclasses.replace(options, ranks=_normal_ranks(options.ranks or "all"))


def _normal_ranks(text: str) -> str:
    if text.strip().lower() == "all":
        return "all"
    if match := re.fullmatch(r"\s*([0-9]{1,6})\s*(?:-\s*([0-9]{1,6})\s*)?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= last:
            return f"{first}-{last}"
    raise ValueError(
        f'Cairn\'s option "ranks" must be "all" or a range such as "8-15", not {text!r}'
    )


def require_known_engine(options: Options, model: str) -> None:
    """Raises `Error` if equal keys of this model's engine could stand for different bytes."""
    if not (options.trust_engines or marks.is_marked(model)):
        raise Error(
            f"Cairn does not serve the engine of {model!r}, since it would not notice new weights "
            'or a LoRA adapter there. Start vLLM with "kv_connector": "CairnLMCacheConnector".'
        )
    # Such an engine numbers its ranks from 0 on each server, so different ranks have equal keys.
    if options.ranks == "all" and model.endswith(marks.SEVERAL_SERVERS):
        raise Error(
            f"Cairn does not serve the engine of {model!r}, which uses several LMCache servers, "
            f"until each of those has {_USE_RANKS}."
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
