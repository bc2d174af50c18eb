"""A line of records that run one at a time, in offset order.

Only a record that has failed can be overtaken, and only as far as its partition's rules allow.
"""

from __future__ import annotations

from bisect import insort
from collections import deque
from operator import attrgetter
from typing import TYPE_CHECKING

from guard.policy.job import Aside, Job

if TYPE_CHECKING:
    from guard.policy.partition import Partition


class Lane:
    __slots__ = ("failed", "key", "partition", "queued", "running", "waiting")

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.key: bytes | None = None
        self.waiting: deque[Job] = deque()
        self.failed: list[Job] = []
        """In offset order. All of them came before the waiting ones."""
        self.running: Job | None = None
        self.queued = False

    def next(self) -> Job | None:
        held = self.held()
        return held[0] if held else self.fresh()

    def held(self) -> list[Job]:
        """The failed records that may run again now."""
        if any(job.aside is Aside.DELAYED for job in self.failed):
            return []
        return [job for job in self.failed if job.aside is Aside.HELD]

    def fresh(self) -> Job | None:
        """The first record that has not failed, if it may pass all those that have."""
        if not self.waiting:
            return None
        job = self.waiting[0]
        return None if any(self._blocks(other, job) for other in self.failed) else job

    def set_aside(self, job: Job, why: Aside) -> None:
        if job.aside is None:
            insort(self.failed, job, key=attrgetter("offset"))
        job.aside = why

    def _blocks(self, failed: Job, job: Job) -> bool:
        if failed.aside is Aside.DELAYED or self.partition.ordering == "strict":
            return True
        # Without retry topics a user expects a key's order to hold: a refund follows its charge.
        key = job.record.key
        return not self.partition.retry.topics and key is not None and key == failed.record.key
