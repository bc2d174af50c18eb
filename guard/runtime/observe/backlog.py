"""How late each topic is, how fast it moves, and which of its partitions stand still."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter

from guard.api.status import MOST_LISTED_BLOCKAGES, Backlog, Blockage, Margin
from guard.policy.partitions.records import Copy, Job, Partition
from guard.runtime.consume.feed import Feed
from guard.runtime.observe import retention
from guard.runtime.observe.waits import time_of, waiting

BLOCKED_AFTER = 10.0

_written = attrgetter("record.timestamp")


@dataclass
class TopicBacklog:
    """A topic's partitions on this replica, with their retry topics."""

    unfinished: int = 0
    waiting: int = 0
    oldest: str | None = None
    oldest_at: float = math.inf
    margins: list[Margin] = field(default_factory=list)
    measured: bool = False
    arriving: float = 0.0
    growth: float = 0.0
    """Records a second, by which `unfinished` grows. A move to a retry topic changes nothing."""
    blocked: dict[tuple[str, str, str | None], Blockage] = field(default_factory=dict)

    @property
    def leaving(self) -> float:
        return max(0.0, self.arriving - self.growth)

    def add(self, feed: Feed, paused: bool, now: float, wall: float) -> None:
        log, unfinished = feed.log, feed.unfinished
        self.unfinished += unfinished
        self.waiting += unfinished if log.tier else feed.partition.waiting
        if feed.measured and (rates := feed.traffic.rates):
            self.measured = True
            self.arriving += 0 if log.tier else rates[0]
            self.growth += rates[0] - rates[1]
        if job := log.oldest:
            stored = job.written if isinstance(job, Copy) else job.record.timestamp / 1000
            if log.tier:  # Copies come in any order.
                job = min(list(log.unfinished.values()), key=_written, default=job)
            place, written = job.origin, job.record.timestamp / 1000
        elif unfinished:  # The handler is faster than the fetches, or those have stalled.
            place = *feed.checkpoint.address[1:], log.position
            written = stored = feed.unread_since
        else:
            return
        if 0 <= written < self.oldest_at:
            self.oldest, self.oldest_at = "{}[{}]@{}".format(*place), written
        self.margins += retention.margins(feed, stored, wall)
        still_for = now - feed.traffic.moved_at
        if not (log.tier or paused) and still_for >= BLOCKED_AFTER:
            self._note_blockage(feed.partition, unfinished, wall - still_for, now)

    def _note_blockage(self, partition: Partition, records: int, since: float, now: float) -> None:
        if (job := _in_the_way(partition, records)) is None:
            return
        cause = waiting(job, now)
        if (known := self.blocked.get(name := (cause.why, cause.downstream, cause.scope))) is None:
            known = self.blocked[name] = Blockage(
                topic=partition.topic,
                partitions=[],
                waits_for=cause,
                since=time_of(since),
                records=0,
            )
        known.partitions.append(partition.number)
        known.since, known.records = min(known.since, time_of(since)), known.records + records


def _in_the_way(partition: Partition, records: int) -> Job | None:
    """The record that keeps others from running which have not failed, nor share its key."""
    if partition.ordering == "strict":
        return next(iter(partition.lines.get(b"", ())), None) if records > 1 else None
    job = partition.oldest
    if not (job and partition.full and partition.position < partition.end):
        return None
    # One that is being tried does not wait, for the moment.
    waits = partition.is_crowded or (job.past and job.past.failed_stamp)
    return next(iter(partition.line_of(job) or ()), job) if waits else None


def summary(topics: Collection[TopicBacklog]) -> Backlog:
    oldest = min(topics, key=lambda each: each.oldest_at, default=TopicBacklog())
    measured = any(each.measured for each in topics)
    blocked = (blockage for each in topics for blockage in each.blocked.values())
    return Backlog(
        unfinished=sum(each.unfinished for each in topics),
        waiting=sum(each.waiting for each in topics),
        oldest=oldest.oldest,
        oldest_at=time_of(oldest.oldest_at) if oldest.oldest else None,
        margin=max((m for each in topics for m in each.margins), key=Margin.urgency, default=None),
        arriving=round(sum(each.arriving for each in topics), 3) if measured else None,
        leaving=round(sum(each.leaving for each in topics), 3) if measured else None,
        blocked=sorted(blocked, key=lambda each: -each.records)[:MOST_LISTED_BLOCKAGES],
    )
