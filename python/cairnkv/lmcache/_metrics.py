"""Passes what the adapter counts to OpenTelemetry, through which LMCache exports its metrics."""

from opentelemetry import metrics

from ..connector import Counters

# By the counter's name: its label's name, and its meaning.
_METRICS = {
    "lookups": ("result", "Lookups that Cairn answered"),
    "bytes": ("operation", "Bytes moved, over all ranks"),
    "failures": ("operation", "Tasks that failed"),
    "duration_seconds": ("operation", "Time of the tasks that succeeded"),
}


def exported_counters() -> Counters:
    meter = metrics.get_meter("cairnkv.lmcache")
    exported = {
        name: (label, meter.create_counter(f"lmcache_mp.cairn_{name}", description=meaning))
        for name, (label, meaning) in _METRICS.items()
    }

    def export(name: str, value: str, amount: float) -> None:
        label, counter = exported[name]
        counter.add(amount, {label: value})

    return Counters(export)
