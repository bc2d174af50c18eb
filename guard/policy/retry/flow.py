"""Moves records between their states, by the verdict and by the order of their keys.

A record is finished only by a success, a skip, or a copy that the broker holds.
"""

import math
import random
from collections.abc import Callable, Mapping

from guard.policy.breaker.circuit import Circuit
from guard.policy.downstream import DownstreamState
from guard.policy.partitions.history import Why
from guard.policy.partitions.records import (
    Copy,
    Job,
    Lane,
    Partition,
    RetryLog,
    ToRetryTopic,
    origin_offset,
)
from guard.policy.retry import keys, retries
from guard.policy.retry.room import WaitingRoom
from guard.policy.retry.tries import Tries, next_try
from guard.policy.retry.verdict import Case, Ruling, verdict


class Flow:
    def __init__(
        self,
        downstreams: Mapping[str, DownstreamState],
        room: WaitingRoom,
        rng: random.Random,
        touch: Callable[[Circuit], None],
    ) -> None:
        self.room = room
        self.probes: dict[Job, Circuit] = {}
        """Records that have been let run to try a circuit."""
        self.passed_over: list[Job] = []
        """Probes that went to wait without a call."""
        self.to_read: dict[RetryLog, None] = {}
        self._downstreams = downstreams
        self._rng = rng
        self._touch = touch
        self._ready: list[Job] = []

    def home(self, job: Job) -> DownstreamState:
        return self._downstreams[job.lane.partition.downstream]

    def case(self, job: Job, now: float) -> Case:
        past, home = job.history(), self.home(job)
        circuit = past.circuit or home.circuit
        owner = self._downstreams[circuit.downstream]
        if circuit.parent:  # It may have been forgotten.
            circuit = past.circuit = owner.scopes.remember(circuit.key, now)
        return Case(job, past, circuit, owner, home, now)

    # Waiting.

    def decide(self, job: Job, now: float) -> None:
        """For a record whose call or wait has ended."""
        if job.log.revoked:
            return None
        case = self.case(job, now)
        past, circuit = case.past, case.circuit
        self.note_release(case)
        if job.waits_for(Why.CRASH) and not past.released:
            return None
        circuit.drain(now)
        if past.undecided:
            ruling = verdict(case)
        elif now < past.due:
            retry = job.lane.partition.retry
            early = case.holds_up and bool(retry.topics) and job.attempt > len(retry.blocking) + 1
            ruling = Ruling(Why.RETRY, circuit if early else None, past.due, early)
        elif obstacle := self._obstacle(case):
            gives_up = past.released and hasattr(job, "failure")
            ruling = (
                Ruling(Why.TOKEN, case.owner.circuit) if gives_up else Ruling(Why.CIRCUIT, obstacle)
            )
        else:
            ruling = Ruling(None)
        if ruling.why is None:
            return self.run(job, now)
        past.excused |= past.undecided and ruling.why in (Why.CIRCUIT, Why.REPAIR)
        if ruling.why is Why.TOKEN:
            keys.will_leave(case)
            if isinstance(job, Copy) and job.shelved:
                return self._read_again(job, now)
        due = now >= past.try_at
        until = min(ruling.until, past.try_at) if ruling.tried and not due else ruling.until
        self.wait(job, ruling.why, ruling.at, now, until)
        if ruling.tried:
            case.owner.tries.add(job, due)
            if due:
                self._touch(case.owner.circuit)
        else:
            case.owner.tries.waiting.pop(job, None)
        return None

    def reconsider(self, circuit: Circuit, now: float, *reasons: Why) -> None:
        for job in [job for why in reasons for job in self.room.those(circuit, why)]:
            if job.waits_for(*reasons):
                self.decide(job, now)

    def wait(
        self, job: Job, why: Why, at: Circuit | None, now: float, until: float = math.inf
    ) -> None:
        if not (job.wait and job.wait.why is why and job.wait.circuit is at):
            self.leave_room(job)
            self._stop_trying(job)
            job.lane.partition.line_up(job)
            if at:
                self._touch(at)
        self.room.set_deadline(self.room.enter(job, why, at, now), until)

    def leave_room(self, job: Job) -> None:
        if job.wait and (circuit := job.wait.circuit):
            self._downstreams[circuit.downstream].tries.waiting.pop(job, None)
            self._touch(circuit)
        self.room.leave(job)

    def follow(self, job: Job, now: float) -> None:
        """It waits for an earlier record of its key, whose own wait may change by that."""
        self.wait(job, Why.KEY, None, now)
        first = (job.lane.partition.line_of(job) or [job])[0]
        self._is_in_the_way(first, now)
        if keys.count_followers(first, 1, now):
            self._touch(self.case(first, now).circuit)

    # Running.

    def run(self, job: Job, now: float) -> None:
        """Makes it ready, if its key allows."""
        if job.past:
            job.past.failures = 0 if job.past.excused else job.past.failures
            job.past.undecided = job.past.excused = False
        line = job.lane.partition.line_of(job)
        if line and line[0] is not job:
            self.wait(job, Why.KEY, None, now)
        elif isinstance(job, Copy) and job.shelved:
            self._read_again(job, now)
        else:
            self.leave_room(job)
            self._ready.append(job)
            self._touch(self.home(job).circuit)

    def try_early(self, job: Job, owner: DownstreamState, now: float) -> None:
        """It goes to the back of its lane, so that slow tries starve no other record."""
        owner.tries.started.add(job)
        job.history().circuit = job.history().circuit or owner.circuit
        job.history().try_at = next_try(job.history().since, now, self._rng)
        self.run(job, now)

    def screen(self, lane: Lane, now: float) -> Job | None:
        partition = lane.partition
        while lane.ready:
            line = partition.line_of(job := lane.ready[0])
            if (
                line
                and partition.ordering == "strict"
                and origin_offset(line[0]) < origin_offset(job)
            ):
                self._is_in_the_way(line[0], now)
                return None
            lane.ready.popleft()
            if line and not partition.line_up(job):
                self.follow(job, now)
            elif job.past and job.past.circuit and self._obstacle(self.case(job, now)):
                # A block can shut again while its records queue. They must not run in vain.
                self.decide(job, now)
            else:
                if line:  # With a history, its success takes it out of the line again.
                    job.history()
                return job
        return None

    def flush(self) -> None:
        """Ends an event: the records that it has made ready go to their lanes together."""
        if not self._ready:
            return
        ready, self._ready = self._ready, []
        for home in {self.home(job): None for job in ready}:
            own = [job for job in ready if self.home(job) is home and not job.log.revoked]
            last = dict.fromkeys(filter(self._goes_last, own))
            home.dispatch.put_back(job for job in own if job not in last)
            for job in last:
                home.dispatch.add(job.lane.partition, [job])

    # Leaving.

    def follow_policy(self, job: Job, now: float) -> None:
        """Its token has been paid."""
        case, partition = self.case(job, now), job.lane.partition
        past, step = case.past, case.step
        if step is None:
            keys.leaves(job)
            return self.publish(job, None, now)
        past.undecided = past.excused = False
        due = past.failed_at + retries.jittered(partition.retry, step.delay, self._rng)
        attempt = max(job.attempt, len(partition.retry.blocking) + 1 if step.tier else 0) + 1
        line = partition.line_of(job) or [job]
        # A copy would land behind those of the key's later records.
        followed = any(each.log.tier or each.waits_for(Why.PUBLISH) for each in line[1:2])
        if step.tier and not followed and self.may_move(job, step.tier):
            past.due = due
            return self.publish(job, ToRetryTopic(step.tier, attempt, due), now)
        past.due, job.attempt = due, attempt
        return self.decide(job, now)

    def may_move(self, job: Job, tier: int) -> bool:
        home, partition = self.home(job), job.lane.partition
        has_place = tier in partition.writable and job.identity not in partition.moving
        return has_place and home.retry_lag < home.limits.max_retry_lag

    def publish(self, job: Job, way_out: ToRetryTopic | None, now: float) -> None:
        home, job.way_out = self.home(job), way_out
        self.wait(job, Why.PUBLISH, None, now)
        if way_out:
            job.lane.partition.moving[job.identity] = job
            job.lane.partition.early.discard(job)
            home.retry_lag += not job.log.tier
        home.outbox.append(job)
        self._touch(home.circuit)

    def finish(self, job: Job, now: float, called: bool = False) -> None:
        """The record is safe, and its offset may be committed. `called` if it has succeeded."""
        partition, log = job.lane.partition, job.log
        line, was_oldest = partition.line_of(job), log.tier and log.oldest is job
        self._retire(job)
        if line is None or (at := partition.place_in(line, job)) is None:
            return
        if called and partition.early:
            partition.early.difference_update(line)
        # A crash must not repeat this record alone. If its commit may lag, its key waits for that.
        follows = any(e.log is log and e.offset > job.offset for e in line[at + 1 : at + 2])
        if isinstance(job, Copy) and not (was_oldest or follows):
            job.log.uncommitted.append(job)
            self.room.enter(job, Why.COMMIT, None, now)
        else:
            self.leave_line(job, now, mended=called)

    def leave_line(self, job: Job, now: float, mended: bool = True) -> None:
        """Once its key works again, the records behind it need no line."""
        partition = job.lane.partition
        name = partition.line_name(job) or b""
        line = partition.lines[name]
        self.room.leave(job)
        del line[partition.place_in(line, job) or 0]
        while line and line[0] in partition.early:
            self._retire(line.pop(0))
        if not line or (mended and all(map(_only_follows, line))):
            for each in partition.lines.pop(name):
                self.run(each, now)
        elif line[0].waits_for(Why.KEY):
            self.decide(line[0], now)
        if partition.ordering == "strict":
            self.home(job).dispatch.review(job.lane)
            self._touch(self.home(job).circuit)

    def _retire(self, job: Job) -> None:
        partition = job.lane.partition
        self.leave_room(job)
        self._stop_trying(job)
        job.log.finish(job)
        partition.early.discard(job)
        self._ask_to_read(job)
        if partition.copies.get(job.identity) is job:
            del partition.copies[job.identity]

    def call_ended(self, job: Job, succeeded: bool) -> None:
        if (tries := self._stop_trying(job)) and succeeded:
            tries.bring_forward()

    def abandon(self, partition: Partition) -> None:
        """The partition's next owner reads its records again. Only copies under way go on."""
        for log in (partition, *partition.retry_logs):
            log.revoked = True
        for job in partition.jobs():
            if (job.wait or job.past or job in self.probes) and not job.waits_for(Why.PUBLISH):
                self.leave_room(job)
                self._stop_trying(job)

    def _is_in_the_way(self, first: Job, now: float) -> None:
        if first.waits_for(Why.LAST_LOOK, Why.WITNESS, Why.RETRY):
            self.decide(first, now)

    def _obstacle(self, case: Case) -> Circuit | None:
        """Dispatch already keeps a handler's records from its own downstream."""
        if case.circuit is case.home.circuit:
            return None
        return case.owner.obstacle(case.circuit.key, case.now, case.job in self.probes)

    def _goes_last(self, job: Job) -> bool:
        if not (job.past and job.past.circuit) or job.lane.partition.ordering == "strict":
            return False
        return job in self._downstreams[job.past.circuit.downstream].tries.started

    def _stop_trying(self, job: Job) -> Tries | None:
        """Returns those whose try it was."""
        if job in self.probes:
            self.passed_over.append(job)
            self._touch(self.probes[job])
        circuit = job.past and job.past.circuit
        if not circuit or job not in (tries := self._downstreams[circuit.downstream].tries).started:
            return None
        tries.started.remove(job)
        self._touch(circuit)
        return tries

    def _read_again(self, job: Copy, now: float) -> None:
        self.leave_room(job)
        self.room.enter(job, Why.READ, None, now)
        job.log.wanted[job.offset] = job
        self._ask_to_read(job)

    def _ask_to_read(self, job: Job) -> None:
        if isinstance(job, Copy) and job.log.wanted:
            self.to_read[job.log] = None
            self._touch(self.home(job).circuit)

    def note_release(self, case: Case) -> None:
        topic, number, offset = case.job.origin
        spans = case.owner.released
        named = any(s[:2] == (topic, number) and s.first <= offset <= s.last for s in spans)
        old = case.job.record.timestamp <= case.circuit.released_before * 1000
        case.past.released |= named or old


def _only_follows(job: Job) -> bool:
    return job.waits_for(Why.KEY) and not job.log.tier and job not in job.lane.partition.early
