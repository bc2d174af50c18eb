"""The counts for one origin topic, as plain numbers that workers add to."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from guard.api.failure import Failure, Kind
from guard.metrics import catalogue
from guard.metrics.sample import Sample

MOST_ERRORS = 20
OTHER = "other"


class Counts:
    def __init__(self, batches: bool = False) -> None:
        self.succeeded: defaultdict[int, int] = defaultdict(int)
        """By attempt."""
        self.quick = 0
        """First attempts that succeeded within the first bucket. The others leave them out."""
        self.skipped = 0
        self.retried = 0
        self.expired = 0
        self.resets = dict.fromkeys(("replaced", "truncated", "forgotten", "skipped"), 0)
        self.dead_letters = dict.fromkeys(Kind, 0)
        self.durations = [0] * (len(catalogue.DURATION.buckets) + 1)
        self.seconds = 0.0
        self._batch_sizes = [0] * (len(catalogue.BATCH_SIZE.buckets) + 1) if batches else []
        self._batched = 0
        self._failures = {(kind, OTHER): 0 for kind in Kind}
        self._errors: set[str] = set()

    def called(self, seconds: float, succeeded_on: int | None) -> None:
        self.durations[bisect_left(catalogue.DURATION.buckets, seconds)] += 1
        if succeeded_on:
            self.succeeded[succeeded_on] += 1

    def batch_called(self, size: int, seconds: float) -> None:
        """`size` is 0 if no record has come as far as the handler."""
        self.called(seconds, None)
        self.seconds += seconds
        if size:
            self._batch_sizes[bisect_left(catalogue.BATCH_SIZE.buckets, size)] += 1
            self._batched += size

    def failed(self, failure: Failure) -> None:
        if len(self._errors) < MOST_ERRORS:
            self._errors.add(failure.error)
        key = failure.kind, failure.error if failure.error in self._errors else OTHER
        self._failures[key] = self._failures.get(key, 0) + 1

    def samples(self, labels: tuple[str, ...]) -> Iterator[Sample]:
        succeeded, quick = self.succeeded.copy(), self.quick
        succeeded[1] += quick
        outcomes = {
            "succeeded": sum(succeeded.values()),
            "skipped": self.skipped,
            "retried": self.retried,
            "dead_lettered": sum(self.dead_letters.values()),
        }
        for outcome, count in outcomes.items():
            yield Sample(catalogue.RECORDS, (*labels, outcome), count)
        for kind, count in self.dead_letters.items():
            yield Sample(catalogue.DEAD_LETTERS, (*labels, kind.value), count)
        for (kind, error), count in self._failures.copy().items():
            yield Sample(catalogue.FAILURES, (*labels, kind.value, error), count)
        yield Sample(catalogue.EXPIRED, labels, self.expired)
        for reason, count in self.resets.items():
            yield Sample(catalogue.RESETS, (*labels, reason), count)
        up_to = [
            sum(count for attempt, count in succeeded.items() if attempt <= bound)
            for bound in (*catalogue.ATTEMPTS.buckets, math.inf)
        ]
        attempts = sum(attempt * count for attempt, count in succeeded.items())
        yield from _histogram(catalogue.ATTEMPTS, labels, up_to, attempts)
        yield from _histogram(
            catalogue.DURATION,
            labels,
            [quick + n for n in accumulate(self.durations)],
            self.seconds,
        )
        if sizes := [*accumulate(self._batch_sizes)]:
            yield from _histogram(catalogue.BATCH_SIZE, labels, sizes, self._batched)


def _histogram(
    metric: catalogue.Metric, labels: tuple[str, ...], up_to: Sequence[int], total: float
) -> Iterator[Sample]:
    for bound, count in zip((*metric.buckets, math.inf), up_to, strict=True):
        name = "+Inf" if bound == math.inf else str(float(bound))
        yield Sample(metric, (*labels, name), count, "_bucket")
    yield Sample(metric, labels, up_to[-1], "_count")
    yield Sample(metric, labels, total, "_sum")
