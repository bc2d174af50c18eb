"""The records that a replica holds. Each is ready in a lane, running, waiting or publishing.

A partition and the same partition of each retry topic are its logs. They share its lanes, and for
each key of which a record waits, a line.
"""

from __future__ import annotations

import math
from bisect import bisect, bisect_left, insort
from collections import deque
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from guard.api.failure import Failure
from guard.api.options import Ordering, Retry
from guard.policy.breaker.circuit import Circuit
from guard.policy.partitions.history import History, Why
from guard.wire.message import Message

MOST_RECORDS = 2_000
MOST_BYTES = 4 * 2**20
MOST_AHEAD = 50_000
"""Offsets past the oldest unfinished one. A new owner reads at most this much again."""
FEWEST_RECORDS = 16
"""Kept however large they are, so that a failure has witnesses and the breaker has probes."""


Identity = tuple[str, int, int, int]


class ToRetryTopic(NamedTuple):
    tier: int
    attempt: int
    due: float | None
    """None for a record that has not failed, and only follows its key."""


@dataclass(slots=True, eq=False)
class Wait:
    job: Job
    why: Why
    circuit: Circuit | None
    since: float
    until: float = math.inf


class Job:
    """A fetched record that is not finished yet."""

    __slots__ = (
        *("attempt", "failure", "key", "lane", "offset", "past", "record"),
        *("redrives", "size", "stamp", "wait", "way_out"),
    )

    precedes = False
    """It is from another partition, or from a part of the log that Kafka has lost."""
    lane: Lane
    failure: Failure
    way_out: ToRetryTopic | None
    """While it is publishing. None is the DLT."""
    stamp: int
    """Its downstream's, when its last call started."""

    def __init__(self, record: Message, offset: int) -> None:
        self.record = record
        """The original, even when it was read from a retry topic."""
        self.offset = offset
        """Its offset where it was read."""
        self.key = record.key
        self.attempt = 1
        self.redrives = 0
        self.wait: Wait | None = None
        self.past: History | None = None
        self.size = record.size

    @property
    def log(self) -> Log:
        return self.lane.partition

    @property
    def origin(self) -> tuple[str, int, int]:
        return self.record.topic, self.record.partition, self.record.offset

    @property
    def identity(self) -> Identity:
        """A log that was cut short uses its offsets again."""
        return *self.origin, self.record.timestamp

    def history(self) -> History:
        self.past = self.past or History()
        return self.past

    def waits_for(self, *reasons: Why) -> bool:
        return self.wait is not None and self.wait.why in reasons


class Copy(Job):
    """A record that was read from a retry topic. It always has a history."""

    __slots__ = ("generation", "log", "precedes", "shelved", "written")

    log: RetryLog
    generation: int | None
    """Of its group, when a partition's owner wrote it."""
    written: float
    """To the retry topic, in seconds since the epoch."""
    shelved: bool
    """Its value and headers have been let go, and are read again when they are needed."""


def origin_offset(job: Job) -> int:
    """Orders the records of a partition. Those that its log does not hold go first."""
    return job.record.offset - (job.precedes << 63)


class Lane:
    """The ready records of a partition, a key or a record, which run one at a time."""

    __slots__ = ("key", "partition", "queued", "ready", "running")

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.key: bytes | None = None
        self.ready: deque[Job] = deque()
        self.running: Job | None = None
        self.queued = False


class Log:
    """Its commit point is the oldest unfinished offset, so no commit passes such a record."""

    # Every record touches these, and Python is slower with an object of over 30 attributes.
    __slots__ = ("__dict__", "bytes", "unfinished")

    tier = 0

    def __init__(self, position: int) -> None:
        self.position = position
        """The next offset to fetch."""
        self.end = position
        """As the broker last said."""
        self.unfinished: dict[int, Job] = {}
        self.bytes = 0
        self.revoked = False

    @property
    def oldest(self) -> Job | None:
        # One step, with no iterator left open, since a scrape reads it from another thread.
        return next(chain.from_iterable([self.unfinished.values()]), None)

    @property
    def commit_point(self) -> int:
        oldest = self.oldest
        return self.position if oldest is None else oldest.offset

    def accept(self, jobs: list[Job]) -> None:
        """Takes charge of fetched records, in offset order."""
        unfinished, size = self.unfinished, 0
        for job in jobs:
            unfinished[job.offset] = job
            size += job.size
        self.bytes += size

    def finish(self, job: Job) -> None:
        del self.unfinished[job.offset]
        self.bytes -= job.size


class RetryLog(Log):
    def __init__(self, partition: Partition, tier: int, position: int, end: int) -> None:
        super().__init__(position)
        self.partition = partition
        self.tier = tier
        self.end = self.inherited_end = end
        """What lies before this was written before the partition came here."""
        self.wanted: dict[int, Copy] = {}
        """Shelved records whose turn has come."""
        self.make_room_at = 0.0
        self.uncommitted: list[Job] = []
        """Finished records that their keys still wait for."""


class Partition(Log):
    """One assigned partition of a main topic."""

    __slots__ = ("by_key", "lines", "revoked", "topic")

    def __init__(
        self,
        downstream: str,
        topic: str,
        number: int,
        position: int,
        retry: Retry,
        ordering: Ordering,
    ) -> None:
        super().__init__(position)
        self.downstream = downstream
        self.topic = topic
        self.number = number
        self.generation = 0
        """The group's, when it came here."""
        self.retry = retry
        self.ordering = ordering
        self.most_bytes = MOST_BYTES
        self.scale = 1.0
        """Of the records in its buffer, which large batches would never fill otherwise."""
        self.full = False
        """There was no room for more at the last poll."""
        self.make_way_at = 0.0
        self.publishing = 0
        """Of all its logs."""
        self.waiting = 0
        """How many of this log's records are waiting or publishing."""
        self.lines: dict[bytes, list[Job]] = {}
        """Oldest first, and only the first may run. A ready record joins when its turn comes."""
        self.early: set[Job] = set()
        """They succeeded in a batch in which an earlier record of their key failed. If that one
        leaves they are done, and if it succeeds they run again, to have the last word."""
        self.failed_keys: dict[bytes, Circuit | None] = {}
        """Those whose last record went to the DLT, and whose next one has not come."""
        self.retry_logs: list[RetryLog] = []
        self.writable: dict[int, RetryLog] = {}
        """By tier, those that have this partition's number."""
        self.has_its_logs = False
        self.inherited: list[Copy] | None = []
        """What earlier owners left in its retry logs. None once all of that is known."""
        self.copies: dict[Identity, Copy] = {}
        self.moving: dict[Identity, Job] = {}
        """Records that are finished when their copy has been read."""
        self.ahead: dict[int, Copy] = {}
        """Copies of records that this log has yet to deliver, and may deliver again."""
        self.by_key: dict[bytes | None, Lane] = {}
        self.spare_lanes: list[Lane] = []
        """With many keys each record needs a lane, and a new one costs as much as the record."""
        self.no_lane = Lane(self)
        """For records that have not come to one yet."""
        self.only_lane = Lane(self) if ordering in ("partition", "strict") else None

    @property
    def is_crowded(self) -> bool:
        """A backlog fills the buffer too, but then it holds enough that can run."""
        return self.full and 2 * self.waiting >= len(self.unfinished) > 0

    def has_room(self, most_records: int = MOST_RECORDS) -> bool:
        count = len(self.unfinished)
        return not count or (
            count < most_records * self.scale
            and (self.bytes < self.most_bytes or count < FEWEST_RECORDS)
            and self.position - self.commit_point < MOST_AHEAD
        )

    def jobs(self) -> list[Job]:
        """Of all its logs."""
        return [job for log in (*self.retry_logs, self) for job in list(log.unfinished.values())]

    def lane_of(self, key: bytes | None) -> Lane:
        """A record whose order does not matter gets a lane to itself."""
        if lane := self.only_lane or self.by_key.get(key):
            return lane
        lane = self.spare_lanes.pop() if self.spare_lanes else Lane(self)
        if key is None or self.ordering == "none":
            lane.key = None
        else:
            lane.key = key
            self.by_key[key] = lane
        return lane

    def line_name(self, job: Job) -> bytes | None:
        """The same for records that may not pass each other, and None if any may pass this."""
        return b"" if self.ordering == "strict" else None if self.ordering == "none" else job.key

    def line_of(self, job: Job) -> list[Job] | None:
        return self.lines.get(self.line_name(job))  # type: ignore[arg-type]

    @staticmethod
    def place_in(line: list[Job], job: Job) -> int | None:
        first = bisect_left(line, origin_offset(job), key=origin_offset)
        last = bisect(line, origin_offset(job), first, key=origin_offset)
        return next((at for at in range(first, last) if line[at] is job), None)

    def line_up(self, job: Job) -> bool:
        """Gives it its place in its line, unless it has one. True if it is the first."""
        if (name := self.line_name(job)) is None:
            return True
        if self.place_in(line := self.lines.setdefault(name, []), job) is None:
            insort(line, job, key=origin_offset)
        return line[0] is job

    def holds_up(self, job: Job) -> bool:
        line = self.line_of(job)
        strict = self.ordering == "strict" and bool(job.lane.ready)
        return strict or (line is not None and line[-1] is not job and line[-1] not in self.early)
