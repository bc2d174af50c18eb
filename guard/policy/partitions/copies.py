"""A partition's records in its retry topics.

Its owner reads each retry log to its end, and so knows every key that waits there. It keeps the
bytes of only some of those records, and reads the others again when their turn comes. A record that
moves is finished when its copy has been read, so no key is ever without its line.
"""

from dataclasses import replace

from guard.policy.partitions.history import Why
from guard.policy.partitions.records import (
    Copy,
    Job,
    Partition,
    RetryLog,
    ToRetryTopic,
    origin_offset,
)
from guard.policy.retry.flow import Flow
from guard.policy.retry.tries import FIRST_WAIT
from guard.wire.handover import Fence, Handover

LONG_WAITS = (Why.KEY, Why.CIRCUIT, Why.REPAIR, Why.WITNESS, Why.RETRY)
MAKE_ROOM_EVERY = 0.2
"""It looks at every unfinished record."""
SOON = 10.0
"""A shelved record that is due within this time is kept when the reader comes past it."""


class Copies:
    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def arrived(
        self, log: RetryLog, copies: list[Copy], fence: Fence, room: int, now: float
    ) -> None:
        """New records of a retry log. It has `room` for so many more bytes."""
        partition = log.partition
        for copy in copies:
            copy.log, copy.lane, copy.precedes = log, partition.no_lane, False
            source = partition.moving.get(copy.identity)
            writer = copy.generation if log is partition.writable.get(log.tier) else None
            is_new = writer is not None and copy.offset >= log.inherited_end
            is_expected = source and writer == partition.generation
            # A fence beyond this generation is from before the group began to count anew.
            is_older = writer is not None and writer < fence.generation <= partition.generation
            if (not is_expected) if is_new else (is_older and copy.offset >= fence.offset):
                # Its writer had lost the partition, or sent it twice. The record is elsewhere.
                continue
            log.accept([copy])
            if (room := room - copy.size) < 0:
                _shelve(copy)
            if is_new and source:
                self._take_over(copy, source, now)
            elif partition.inherited is not None:
                partition.inherited.append(copy)
            else:
                self._admit(copy, now)
        self._flow.flush()

    def read_again(self, log: RetryLog, copies: list[Copy], room: int, now: float) -> None:
        """Records before the log's position."""
        for read in copies:
            job = log.unfinished.get(read.offset)
            if not (isinstance(job, Copy) and job.shelved):
                continue
            wanted = log.wanted.get(job.offset) is job
            soon = job.waits_for(Why.KEY) or (job.wait and job.wait.until < now + SOON)
            if room > 0 and (wanted or soon):
                job.record, job.size, job.shelved = read.record, read.size, False
                log.bytes, room = log.bytes + job.size, room - job.size
                if wanted:
                    del log.wanted[job.offset]
                    (self._flow.decide if job.history().undecided else self._flow.run)(job, now)
        self._flow.flush()

    def make_room(self, log: RetryLog, now: float) -> None:
        if now < log.make_room_at:
            return
        log.make_room_at = now + MAKE_ROOM_EVERY
        for job in log.unfinished.values():
            if isinstance(job, Copy) and not job.shelved and job.waits_for(*LONG_WAITS):
                _shelve(job)

    def lost(self, log: RetryLog, oldest: int, now: float) -> int:
        """Retention has deleted those before `oldest`. Returns how many were not in memory."""
        jobs = [job for at, job in log.unfinished.items() if at < oldest]
        gone = [job for job in jobs if isinstance(job, Copy) and job.shelved]
        for job in gone:
            log.wanted.pop(job.offset, None)
            log.partition.ahead.pop(job.record.offset, None)
            self._flow.finish(job, now)
        self._flow.flush()
        return len(gone)

    def begin(self, partition: Partition, now: float) -> None:
        """All that its earlier owners have left is known. Its own records come next."""
        inherited, partition.inherited = partition.inherited or [], None
        inherited.sort(key=lambda copy: (copy.record.offset, -copy.attempt))
        for copy in inherited:
            if copy.offset in copy.log.unfinished:
                self._admit(copy, now)
        self._flow.flush()

    def meet(self, partition: Partition, jobs: list[Job], now: float) -> None:
        """A crash between a copy and its commit leaves a record in both logs. The original runs."""
        for job in jobs:
            if (line := partition.line_of(job)) and origin_offset(line[-1]) > job.offset:
                job.history()
                partition.line_up(job)
            copy = partition.ahead.get(job.offset)
            if copy and copy.record.timestamp == job.record.timestamp:
                self._flow.finish(partition.ahead.pop(job.offset), now)
        for offset in [offset for offset in partition.ahead if offset < partition.position]:
            self._flow.decide(partition.ahead.pop(offset), now)

    def committed(self, log: RetryLog, told: Handover, now: float) -> None:
        """A key also goes on if its later records lie before, and so hold the commit back."""
        waiting, log.uncommitted = log.uncommitted, []
        for job in waiting:
            line = log.partition.line_of(job) or []
            later = (e for e in line if origin_offset(e) > origin_offset(job) and e.log is log)
            if told.has_finished(job.offset) or any(e.offset < job.offset for e in later):
                self._flow.leave_line(job, now)
            else:
                log.uncommitted.append(job)
        self._flow.flush()

    def make_way(self, partition: Partition, now: float) -> None:
        """Moves the waiting records that keep others from being fetched, at no cost to them."""
        flow, tiers = self._flow, dict[bytes | None, int]()
        """Where each line's next record goes, or 0 if it stays."""
        for job in list(partition.unfinished.values()):
            name, line, tier = partition.line_name(job), partition.line_of(job), 1
            if line and name not in tiers:
                last = line[(partition.place_in(line, job) or 0) - 1]
                tiers[name] = last.log.tier if last is not job and last.log.tier else 1
            tier = tiers.get(name, 1) if line else 1
            if job.waits_for(Why.PUBLISH):
                tier = job.way_out.tier if job.way_out else 0
            elif job.waits_for(*LONG_WAITS) and flow.may_move(job, tier):
                past = job.past
                due = max(past.due, now) if past and (past.known or past.failed_stamp) else None
                flow.publish(job, ToRetryTopic(tier, job.attempt, due), now)
            else:
                tier = 0
            if line:
                tiers[name] = tier

    def _take_over(self, copy: Copy, source: Job, now: float) -> None:
        partition = copy.lane.partition
        del partition.moving[copy.identity]
        copy.past, copy.precedes = source.history(), source.precedes
        if hasattr(source, "failure"):
            copy.failure = source.failure
        partition.copies[copy.identity] = copy
        self._flow.wait(copy, Why.KEY, None, now)
        self._flow.finish(source, now)
        if partition.line_name(copy) is None:
            self._flow.decide(copy, now)

    def _admit(self, copy: Copy, now: float) -> None:
        partition, past = copy.lane.partition, copy.history()
        twin = partition.copies.setdefault(copy.identity, copy)
        if twin is not copy:
            return copy.log.finish(copy)
        past.since, past.try_at = now, now + FIRST_WAIT
        own = copy.origin[:2] == (partition.topic, partition.number)
        copy.precedes = not own or copy.record.offset >= max(partition.position, partition.end)
        unread = own and partition.position <= copy.record.offset < partition.end
        if unread and partition.ahead.setdefault(copy.record.offset, copy) is copy:
            return self._flow.wait(copy, Why.READ, None, now)
        if partition.line_up(copy):
            return self._flow.decide(copy, now)
        return self._flow.follow(copy, now)


def _shelve(copy: Copy) -> None:
    copy.log.bytes -= copy.size
    copy.record, copy.size, copy.shelved = replace(copy.record, value=None, headers=()), 0, True
