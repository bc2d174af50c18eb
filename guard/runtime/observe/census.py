"""The figures that take a walk over every waiting record, or every partition.

A large census is kept for a while, so that its cost stays near 1% of a core. A scrape may take one
on its own thread, so each container is copied in one step before it is walked.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from weakref import WeakKeyDictionary

from guard.api.status import MOST_LISTED_KEYS, Backlog, HeldKey, Span
from guard.handling.blocks import scope_key
from guard.policy.cluster.commands import HELD
from guard.policy.partitions.records import Job
from guard.runtime.clock import Clock
from guard.runtime.consume.feed import Feed
from guard.runtime.downstream import Downstream
from guard.runtime.observe.backlog import TopicBacklog, summary
from guard.runtime.observe.waits import time_of, waits_since
from guard.wire.message import coordinates

MOST_SPANS = 500
SMALL = 2_000
"""Records, up to which a census is always fresh."""
KEPT_PER_RECORD, LONGEST_KEPT = 1e-4, 5.0
RECORDS_PER_LOG = 10
"""A log takes as long as so many records."""


@dataclass(frozen=True)
class Census:
    kept_until: float
    held: int
    """Those that wait for its handlers' bodies."""
    held_offsets: list[Span]
    parked: int
    """Those that wait for its blocks."""
    parked_unscoped: int
    behind: int
    held_keys: list[HeldKey]
    topics: dict[str, TopicBacklog]
    backlog: Backlog


_latest: WeakKeyDictionary[Downstream, Census] = WeakKeyDictionary()


def census_of(downstream: Downstream, feeds: Sequence[Feed], clock: Clock) -> Census:
    """`feeds` are its own."""
    now, wall, state = clock.now(), clock.wall(), downstream.state
    if (census := _latest.get(downstream)) and now < census.kept_until:
        return census
    topics = {topic: TopicBacklog() for topic in list(downstream.routes)}
    for feed in feeds:
        topics[feed.target.route.topic].add(feed, state.gates.stop_calls, now, wall)
    held, parked, unscoped = _waiting(downstream)
    lines = [
        (key, line)
        for partition in list(state.partitions)
        if partition.lines and partition.ordering != "strict"
        for key, line in partition.lines.copy().items()
        if len(line) > 1
    ]
    size = len(held) + parked + len(lines) + RECORDS_PER_LOG * len(feeds)
    size += sum(len(feed.log.unfinished) for feed in feeds if feed.log.tier)
    _latest[downstream] = census = Census(
        kept_until=now + (min(size * KEPT_PER_RECORD, LONGEST_KEPT) if size > SMALL else 0),
        held=len(held),
        held_offsets=list(islice(_spans(held), MOST_SPANS)),
        parked=parked,
        parked_unscoped=unscoped,
        behind=sum(len(line) - 1 for _, line in lines),
        held_keys=list(_held_keys(lines, wall - now)),
        topics=topics,
        backlog=summary(topics.values()),
    )
    return census


def _waiting(downstream: Downstream) -> tuple[list[Job], int, int]:
    """The held records, how many are parked, and how many of those have no scope."""
    held, parked, unscoped = list[Job](), 0, 0
    whole, name = downstream.state.circuit, downstream.name
    for circuit in downstream.state.circuits():
        for why in HELD if downstream.scheduler.room.at(circuit) else ():
            for job in list(downstream.scheduler.room.those(circuit, why)):
                failed_at = (job.past and job.past.circuit) or whole
                if failed_at is whole and job.lane.partition.downstream == name:
                    held.append(job)
                else:
                    parked, unscoped = parked + 1, unscoped + (failed_at.parent is None)
    return held, parked, unscoped


def _spans(jobs: Sequence[Job]) -> Iterator[Span]:
    places = enumerate(sorted({job.origin for job in jobs}))
    for _, run in groupby(places, lambda each: (each[1][:2], each[1][2] - each[0])):
        unbroken = [place for _, place in run]
        yield Span(*unbroken[0], unbroken[-1][2])


def _held_keys(lines: list[tuple[bytes, list[Job]]], to_wall: float) -> Iterator[HeldKey]:
    for key, line in heapq.nlargest(MOST_LISTED_KEYS, lines, lambda each: len(each[1])):
        first = line[:2]
        if starts := [at for job in first if (at := waits_since(job)) is not None]:
            is_text = key.decode(errors="surrogateescape").isprintable()
            yield HeldKey(
                key=scope_key(key if is_text else f"hex:{key.hex()}"),
                record=coordinates(first[0].record),
                since=time_of(min(starts) + to_wall),
                behind=len(line) - 1,
            )
