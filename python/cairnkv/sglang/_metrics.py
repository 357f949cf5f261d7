"""Passes the store's counters on to the Prometheus metrics that SGLang serves."""

import functools
from typing import Any

from ..connector import Counters
from ._sglang import prometheus

# By the store's name for a counter: its label, and its help text.
_COUNTERS = {
    "lookups": ("result", "Lookups that Cairn answered"),
    "bytes": ("operation", "Bytes moved to and from Cairn"),
    "duration_seconds": ("operation", "Time of the calls to Cairn that succeeded"),
    "failures": ("operation", "Calls to Cairn that failed"),
}


@functools.cache  # a process can register a name only once, and may attach Cairn many times
def _metrics() -> dict[str, Any]:
    return {
        name: prometheus.Counter(f"sglang:cairn_{name}", text, [label])
        for name, (label, text) in _COUNTERS.items()
    }


def exported_counters() -> Counters:
    metrics = _metrics()
    return Counters(lambda name, label, amount: metrics[name].labels(label).inc(amount))
