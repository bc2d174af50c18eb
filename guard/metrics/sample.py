"""One value of one series."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from guard.metrics.catalogue import Metric


class Sample(NamedTuple):
    metric: Metric
    labels: tuple[str, ...]
    """In the catalogue's order. A histogram's bucket adds its bound."""
    value: float
    suffix: str = ""


Source = Callable[[], Iterable[Sample]]
