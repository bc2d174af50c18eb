"""One log that is being read: a partition of a main topic, or of a retry topic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from guard.policy.partitions.records import Job, Log, Partition, RetryLog
from guard.runtime.clock import Clock
from guard.runtime.consume.checkpoint import Checkpoint, Draft
from guard.runtime.consume.traffic import Traffic
from guard.runtime.downstream import Downstream
from guard.runtime.ports import Place, Start
from guard.runtime.routing.route import Route
from guard.wire.handover import Address
from guard.wire.message import Message

STALE_AFTER = 30.0


@dataclass(frozen=True)
class Target:
    """Where the records of a subscribed topic go. `tier` is 0 for a main topic."""

    route: Route
    downstream: Downstream
    tier: int = 0


class Feed:
    def __init__(
        self,
        target: Target,
        place: Place,
        start: Start,
        log: Log,
        partition: Partition,
        clock: Clock,
    ) -> None:
        self.target = target
        self.log = log
        self.partition = partition
        """The main topic's, which is `log` itself or has that among its retry logs."""
        self.main = Place(partition.topic, partition.number)
        address = Address(target.route.group, *place)
        self.checkpoint = Checkpoint(address, start, log, partition, clock)
        self.committed = start.committed
        """The latest offset that the broker has confirmed."""
        self.traffic = Traffic(clock.now())
        self.stored_size = 0.0
        """The bytes of an offset on the broker."""
        self.unread_since = clock.wall()
        """Stands in for the timestamp of the first record that has not been fetched."""
        self._measured_at = -math.inf
        self._clock = clock

    @classmethod
    def of_main(cls, target: Target, place: Place, start: Start, clock: Clock) -> "Feed":
        handler, downstream = target.route.handler, target.downstream
        partition = Partition(
            downstream.name, *place, start.position, handler.retry, handler.ordering
        )
        downstream.scheduler.assign(partition)
        return cls(target, place, start, partition, partition, clock)

    @classmethod
    def of_retries(
        cls, target: Target, place: Place, start: Start, end: int, of: Partition, clock: Clock
    ) -> "Feed":
        of.retry_logs.append(log := RetryLog(of, target.tier, start.position, end))
        if place.partition == of.number:
            of.writable |= dict.fromkeys(target.route.tiers_of(place.topic), log)
        return cls(target, place, start, log, of, clock)

    def advance(self, records: list[Message]) -> list[Message]:
        """Moves the position past these, and returns those that are still to be done."""
        if records[0].offset < self.log.position:  # Someone has sought back on the consumer.
            records = [record for record in records if record.offset >= self.log.position]
        if not records:
            return []
        to_do = self.checkpoint.still_to_do(records)
        self.log.position = records[-1].offset + 1
        self.unread_since = records[-1].timestamp / 1000
        return to_do

    def mark(self, jobs: Sequence[Job]) -> None:
        """Tells them what the partition's earlier owners knew of them."""
        self.checkpoint.crashes.offered(jobs)
        self.checkpoint.progress.mark(jobs, self._clock.now())

    def was_stored(self, draft: Draft) -> None:
        self.checkpoint.was_stored(draft)
        self.committed = draft.commit.offset
        if isinstance(self.log, RetryLog) and self.log.uncommitted:
            copies = self.target.downstream.scheduler.copies
            copies.committed(self.log, self.checkpoint.confirmed(), self._clock.now())

    def measure(self, end: int | None) -> None:
        """Takes the partition's end, or None if the broker has not said it."""
        self._measured_at = -math.inf if end is None else self._clock.now()
        if end is not None:
            self.log.end = end
            if end <= self.log.position:
                self.unread_since = self._clock.wall()
            self.traffic.note(max(end, self.log.position), self.unfinished, self._measured_at)

    @property
    def measured(self) -> bool:
        """If not, `lag` is only as much as is known."""
        return self._clock.now() < self._measured_at + STALE_AFTER

    @property
    def lag(self) -> int:
        return max(self.log.end, self.log.position) - self.log.commit_point

    @property
    def unfinished(self) -> int:
        return len(self.log.unfinished) + max(0, self.log.end - self.log.position)
