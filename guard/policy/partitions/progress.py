"""Which offsets beyond a partition's commit point are finished, here or by its earlier owners.

Nothing is done for a record that finishes: what is finished is what has been read, and is not among
the partition's unfinished records.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice, takewhile

from guard.policy.partitions.records import Job, Log, Partition
from guard.wire.handover import Handover
from guard.wire.message import Message

MOST_ATTEMPTS = 100
"""Records whose attempts are handed over. As the oldest leave, others get their place."""


class Progress:
    def __init__(self, log: Log, partition: Partition, inherited: Handover) -> None:
        self.inherited = inherited
        self.untold = Handover(0)
        """What this replica had finished when the partition was last here."""
        self._log = log
        self._partition = partition
        self._newest = inherited.newest
        self._lines: set[bytes | None] = set()
        self._speaks_up_to = max(inherited.end - 1, *inherited.strikes, *inherited.attempts, -1) + 1

    def is_disproved_by(self, records: list[Message]) -> bool:
        """A log that was cut short, or a topic that was made again, uses its offsets again."""
        end, newest = self._speaks_up_to, self.inherited.newest
        return records[0].offset < end and any(
            record.timestamp > newest for record in records if record.offset < end
        )

    def still_to_do(self, records: list[Message]) -> list[Message]:
        """Those of the next records that no earlier owner has finished."""
        self._newest = max(self._newest, max([record.timestamp for record in records]))
        if records[0].offset >= max(self.inherited.end, self.untold.reach):
            return records
        left = (each for each in records if not self.inherited.has_finished(each.offset))
        return [each for each in left if not self._stays_finished(each)]

    def mark(self, jobs: Sequence[Job], now: float) -> None:
        """Without `known`, a partial outage would look like a full one after a rebalance."""
        inherited, retry = self.inherited, self._partition.retry
        for job in takewhile(lambda job: job.offset < self._speaks_up_to, jobs):
            if job.offset < inherited.end:
                job.history().known = True
            attempt, seconds = inherited.attempts.get(job.offset, (0, 0))
            if attempt > job.attempt:
                longest = max((*retry.blocking, *retry.topics), default=0)
                job.attempt, job.history().due = attempt, now + min(seconds, longest)

    def attempts(self, now: float) -> dict[int, tuple[int, int]]:
        """No header holds those that were made in place."""
        log = self._log
        tried = islice((job for job in log.unfinished.values() if job.attempt > 1), MOST_ATTEMPTS)
        unread = {at: each for at, each in self.inherited.attempts.items() if at >= log.position}
        return unread | {j.offset: (j.attempt, int(max(0, j.history().due - now))) for j in tried}

    def finished(self) -> Handover:
        log, inherited = self._log, self.inherited
        end, point = log.position, log.commit_point
        if end < inherited.end:
            unread = inherited.unfinished[bisect_left(inherited.unfinished, end) :]
            return Handover(point, inherited.end, [*log.unfinished, *unread], self._newest)
        if end - point == len(log.unfinished):
            return Handover(point, newest=self._newest)
        offsets = list(log.unfinished)
        # Most of a full buffer is the unbroken run at its end, which needs no mention.
        count = len(offsets)
        run = bisect_left(range(count), end - count, key=lambda index: offsets[index] - index)
        return Handover(point, end - (count - run), offsets[:run], self._newest)

    def _stays_finished(self, record: Message) -> bool:
        """An owner in between may have run any of them again, so only a line's first is safe."""
        if record.offset >= self.untold.reach or record.timestamp > self.untold.newest:
            return False
        name = self._partition.line_name(Job(record, record.offset))
        is_first = name is None or name not in self._lines
        self._lines.add(name)
        return is_first and self.untold.has_finished(record.offset)
