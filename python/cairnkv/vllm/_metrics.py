"""What the connectors count, and its way into vLLM's /metrics and periodic log line.

Each process collects samples. vLLM gathers them with every step, and passes them to its API server.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from .. import connector
from ._vllm import Config, ec_metrics, kv_metrics, log

# A metric's name, its label's value or "", and a number. They travel as MessagePack.
Sample: TypeAlias = tuple[str, str, float]

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class _Metric(NamedTuple):
    kind: str
    meaning: str
    label: str = ""
    values: tuple[str, ...] = ("",)


METRICS = {
    "lookups": _Metric("counter", "Lookups that Cairn answered", "result", ("hit", "miss")),
    "loaded_tokens": _Metric("counter", "Tokens that were loaded in place of being computed"),
    "bytes": _Metric("counter", "Bytes moved, over all ranks", "operation", ("load", "save")),
    "failures": _Metric("counter", "Calls that failed", "operation", ("lookup", "load", "save")),
    "duration_seconds": _Metric(
        "histogram", "Time of each successful call", "operation", ("lookup", "load", "save")
    ),
    "connected": _Metric("gauge", "1 if the scheduler had a connection at its latest step"),
}


class MeteredStore(connector.Store):
    """A store that also collects each counted value as a sample, until vLLM takes them."""

    def __init__(self, options: connector.Options) -> None:
        samples: list[Sample] = []
        counters = connector.Counters(lambda *sample: samples.append(sample))
        super().__init__(options, log, counters, engine="vllm")
        self._samples = samples
        self._was_connected: bool | None = None

    def take_stats(self, *, with_connection: bool) -> dict[str, Any] | None:
        if with_connection:
            is_connected = self.client.data_path != "none"
            if is_connected != self._was_connected or self._samples:
                self._samples.append(("connected", "", int(is_connected)))
            self._was_connected = is_connected
        samples = self._samples.copy()
        del self._samples[: len(samples)]
        return {"samples": samples} if samples else None


@dataclass
class _Stats:
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def _samples(self) -> list[Sample]:
        samples: list[Sample] = self.data.get("samples", [])
        return samples

    def reset(self) -> None:
        self.data = {}

    def is_empty(self) -> bool:
        return not self._samples

    def aggregate(self, other: _Stats) -> _Stats:
        # A new list, since vLLM gives the first one to its other loggers too.
        self.data = {"samples": self._samples + other._samples}
        return self

    def reduce(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for name, label, value in self._samples:
            key = "_".join(filter(None, ("cairn", label, name)))
            before = 0 if METRICS[name].kind == "gauge" else totals.get(key, 0)
            totals[key] = before + value
        return {key: round(value, 3) for key, value in totals.items()}


class KVStats(_Stats, kv_metrics.KVConnectorStats):  # type: ignore[misc]
    pass


class EncoderStats(_Stats, ec_metrics.ECConnectorStats):  # type: ignore[misc]
    pass


class Prometheus:
    """Takes the arguments of vLLM's `build_prom_metrics`, after the prefix of the names."""

    def __init__(
        self,
        prefix: str,
        vllm_config: Config,
        metric_types: dict[type, Any],
        labelnames: list[str],
        per_engine_labelvalues: dict[int, list[object]],
    ) -> None:
        makers = {kind.__name__.lower(): make for kind, make in metric_types.items()}
        options: dict[str, dict[str, Any]] = {
            "histogram": {"buckets": BUCKETS_S},
            "gauge": {"multiprocess_mode": "mostrecent"},
        }
        self._engines = per_engine_labelvalues
        self._families = {
            name: makers[metric.kind](
                name=prefix + name,
                documentation=metric.meaning,
                labelnames=[*labelnames, *filter(None, [metric.label])],
                **options.get(metric.kind, {}),
            )
            for name, metric in METRICS.items()
        }
        # A rate needs its counter's zero. The gauge's would be a false alarm.
        for name, metric in METRICS.items():
            for engine in self._engines if metric.kind != "gauge" else ():
                for label in metric.values:
                    self._series(name, label, engine)

    def _series(self, name: str, label: str, engine: int) -> Any:
        return self._families[name].labels(*self._engines[engine], *filter(None, [label]))

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        methods = {"counter": "inc", "histogram": "observe", "gauge": "set"}
        for name, label, value in transfer_stats_data.get("samples", ()):
            getattr(self._series(name, label, engine_idx), methods[METRICS[name].kind])(value)
