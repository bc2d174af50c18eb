"""Reads the metrics at each scrape, so that a record costs no lock and no label lookup.

A registry has one collector, however many guards use it. A scrape may come on another thread, so
sources copy what they iterate over.
"""

import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import prometheus_client
from prometheus_client import CollectorRegistry
from prometheus_client.registry import Collector

from guard.metrics.catalogue import CATALOGUE, Metric

_MERGE: dict[str, Callable[[float, float], float]] = {"sum": operator.add, "max": max, "min": min}


class Sample(NamedTuple):
    metric: Metric
    labels: tuple[str, ...]
    """In the catalogue's order. A histogram's bucket adds its bound."""
    value: float
    suffix: str = ""


Source = Callable[[], Iterable[Sample]]


class _Collector(Collector):
    def __init__(self) -> None:
        self.sources: dict[object, Source] = {}

    def describe(self) -> Iterator[prometheus_client.Metric]:
        return map(_family, CATALOGUE)

    def collect(self) -> Iterator[prometheus_client.Metric]:
        return families(sample for source in list(self.sources.values()) for sample in source())


_collectors: WeakKeyDictionary[CollectorRegistry, _Collector] = WeakKeyDictionary()
_lock = threading.Lock()


def publish(registry: CollectorRegistry, owner: object, source: Source) -> None:
    """Adds a source, in place of the one that `owner` had."""
    with _lock:
        if registry not in _collectors:
            _collectors[registry] = _Collector()
            registry.register(_collectors[registry])
        _collectors[registry].sources[owner] = source


def families(samples: Iterable[Sample]) -> Iterator[prometheus_client.Metric]:
    """Samples of one series are merged, as the catalogue says."""
    series: dict[Metric, dict[tuple[str, tuple[str, ...]], float]] = {}
    for metric, labels, value, suffix in samples:
        values = series.setdefault(metric, {})
        key = suffix, labels
        values[key] = _MERGE[metric.merge](values[key], value) if key in values else value
    for metric, values in series.items():
        family = _family(metric)
        for (suffix, labels), value in values.items():
            named = dict(zip((*metric.labels, "le"), labels, strict=False))
            family.add_sample(metric.name + suffix, named, value)
        yield family


def _family(metric: Metric) -> prometheus_client.Metric:
    return prometheus_client.Metric(metric.name.removesuffix("_total"), metric.help, metric.type)
