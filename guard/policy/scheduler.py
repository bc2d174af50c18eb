"""A replica's decisions: it is told of events, and returns effects. It never blocks.

    Flow      moves records between their states, by the verdict and by their keys' order
    Evidence  tells circuits how calls have ended
    Probes    chooses the records that try an open circuit
    Copies    keeps track of the records in retry topics
    Upkeep    works out what a circuit that has changed needs next

The success of a record with no history, on a steady downstream, is no event: a worker tells the
downstream's dispatch, and takes the next record.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pybreaker

from guard.api.failure import Kind
from guard.api.options import Limits
from guard.policy.breaker.circuit import Circuit
from guard.policy.breaker.evidence import Evidence
from guard.policy.breaker.probes import Probes
from guard.policy.dispatch.gates import Reason
from guard.policy.downstream import DownstreamState
from guard.policy.effects import CheckHealth, ClaimTurn, Effect, ReadAgain, TakeTokens
from guard.policy.partitions.copies import Copies
from guard.policy.partitions.history import Why
from guard.policy.partitions.records import Job, Partition, Wait
from guard.policy.retry import keys, throttles
from guard.policy.retry.flow import Flow
from guard.policy.retry.room import WaitingRoom
from guard.policy.retry.tries import next_try
from guard.policy.retry.verdict import IDLE, THROTTLES, witness_deadline
from guard.policy.upkeep import Upkeep


class Visit(NamedTuple):
    """A call's stay in a block. A handler's body is a block of its own downstream."""

    state: DownstreamState
    key: str | None
    stamp: int
    began: float


class Scheduler:
    def __init__(self, rng: random.Random, wake: Callable[[], None]) -> None:
        """`wake` asks for a call of `advance`."""
        self.downstreams: dict[str, DownstreamState] = {}
        self.room = WaitingRoom(self._advance_by)
        self.flow = Flow(self.downstreams, self.room, rng, self.touch)
        self.probes = Probes(self.flow, rng, self.touch)
        self.evidence = Evidence(self.flow, self.probes, rng, self.touch)
        self.copies = Copies(self.flow)
        self._upkeep = Upkeep(self.flow, self.probes)
        self._rng = rng
        self._wake = wake
        self._touched: dict[Circuit, None] = {}
        self._advances_at = -math.inf

    def add(
        self,
        name: str,
        limits: Limits,
        has_health_check: bool = False,
        listeners: Iterable[pybreaker.CircuitBreakerListener] = (),
    ) -> DownstreamState:
        state = DownstreamState(
            name, limits, self.room, self.flow.screen, has_health_check, listeners
        )
        self.downstreams[name] = state
        self.configure(state, limits, set(), 0.0)
        return state

    def touch(self, circuit: Circuit) -> None:
        self._touched[circuit] = None
        self._advance_by(-math.inf)

    def advance(self, now: float) -> tuple[list[Effect], float]:
        """Does what has come due. Returns what is to be done, and when to call it again."""
        self._advances_at = -math.inf
        for subject in list(self.room.overdue(now)):
            if isinstance(subject, Circuit):
                self._touched[subject] = None
            elif hasattr(subject, "job"):
                self._wait_ended(subject, now)
        changed: dict[DownstreamState, None] = {}
        while self._touched or self.flow.passed_over:
            while self.flow.passed_over:
                self.probes.ended(self.flow.passed_over.pop(), None)
            touched, self._touched = self._touched, {}
            for circuit in touched:
                changed[state := self.downstreams[circuit.downstream]] = None
                self.room.set_deadline(circuit, self._upkeep.tend(state, circuit, now))
            self.flow.flush()
        effects = [effect for state in changed for effect in self._upkeep.effects(state, now)]
        effects += map(ReadAgain, self.flow.to_read)
        self.flow.to_read.clear()
        self._advances_at = self.room.next_deadline()
        return effects, self._advances_at

    # Records come and go.

    def assign(self, partition: Partition) -> None:
        state = self.downstreams[partition.downstream]
        state.partitions[partition] = None
        state.accumulator.make_room(partition)

    def offer(self, partition: Partition, jobs: list[Job], now: float) -> None:
        """The partition's position is already past them."""
        state = self.downstreams[partition.downstream]
        partition.accept(jobs)
        keys.arrive(partition, jobs)
        state.accumulator.add(partition, jobs, now)
        if partition.ahead:
            self.copies.meet(partition, jobs, now)
        if not state.steady or state.accumulator.next_due < state.circuit.until:
            self.touch(state.circuit)
        self.flow.flush()

    def revoke(self, partitions: Sequence[Partition]) -> None:
        """No further record of these starts. Calls and copies under way may still finish."""
        for partition in partitions:
            state = self.downstreams[partition.downstream]
            state.partitions.pop(partition, None)
            self.flow.abandon(partition)
            self.touch(state.circuit)
        for name in {partition.downstream for partition in partitions}:
            self.downstreams[name].dispatch.drop_revoked()

    def make_way(self, partition: Partition, now: float) -> None:
        """For a partition that has no room for more."""
        if partition.is_crowded and now >= partition.make_way_at:
            before = partition.publishing
            self.copies.make_way(partition, now)
            if partition.publishing == before:
                partition.make_way_at = now + IDLE
            self.touch(self.downstreams[partition.downstream].circuit)

    def set_aside(self, job: Job, now: float) -> None:
        """It keeps ending the process. As one that has failed, an operator can release it."""
        job.history().undecided = True
        self.flow.wait(job, Why.CRASH, self.flow.home(job).circuit, now)

    def call_up(self, job: Job, now: float) -> None:
        self.flow.run(job, now)
        self.flow.flush()

    # Calls end.

    def entered_and_left(self, job: Job, visit: Visit, now: float) -> None:
        """A block has succeeded. Its success is already in its downstream's count."""
        state, key, stamp, began = visit
        if (scope := state.scopes.find(key)).parent:
            scope.successes += 1
            self.evidence.succeeded(state, scope, job, stamp, began, now)
        if self.flow.home(job) is not state:
            self.evidence.succeeded(state, state.circuit, job, stamp, began, now)
        self._settle(state, now)

    def succeeded(self, job: Job, began: float, now: float, early: bool = False) -> None:
        """`early` if an earlier record of its key has failed in the same batch."""
        state = self.flow.home(job)
        state.circuit.successes += 1
        if not state.steady:
            self.evidence.succeeded(state, state.circuit, job, job.stamp, began, now)
        if job.past:
            self.evidence.repaired(job, now)
        self._call_ended(job, succeeded=True)
        if early:
            job.history()
            job.lane.partition.early.add(job)
            self.flow.wait(job, Why.KEY, None, now)
        else:
            self.flow.finish(job, now, called=True)
        if not state.steady:
            self._upkeep.derive(state, now)
        self.flow.flush()

    def skipped(self, job: Job, now: float) -> None:
        self._call_ended(job)
        self.flow.finish(job, now)
        self.flow.flush()

    def interrupted(self, jobs: Iterable[Job], now: float) -> None:
        """Their call has shown nothing of them. They keep their places and their attempts."""
        for job in jobs:
            self._call_ended(job)
            if not (job.wait or job.log.revoked):
                self.flow.run(job, now)
        self.flow.flush()

    def refused(self, job: Job, state: DownstreamState, key: str | None, now: float) -> None:
        self._call_ended(job)
        job.history().stopped_at(state.scopes.remember(key, now))
        self._decide(job, now)

    def throttle(self, visit: Visit, seconds: float, now: float) -> None:
        circuit = visit.state.scopes.remember(visit.key, now)
        circuit.throttled_until = max(circuit.throttled_until, now + seconds)
        visit.state.call_failed()
        self.touch(circuit)
        self._settle(visit.state, now)

    def throttled(self, job: Job, visit: Visit, seconds: float, now: float) -> None:
        circuit = visit.state.scopes.remember(visit.key, now)
        needs_witness = throttles.needs_witness(job, circuit, now)
        self.throttle(visit, seconds, now)
        self._call_ended(job)
        job.history().stopped_at(circuit)
        if needs_witness:
            self._note_failure(job, visit, now)
        self._decide(job, now)

    def failed(self, job: Job, visit: Visit, now: float, expected: bool = False) -> None:
        """`job.failure` says how. It is `expected` if its batch is known to hold a bad record."""
        past, state, kind = job.history(), visit.state, job.failure.kind
        circuit = state.scopes.remember(visit.key, now)
        if job.failure.may_be_outage:
            state.call_failed()
            if job in state.tries.started:  # So tries that hang leave their lanes to others too.
                state.tries.not_before = 2 * now - visit.began
        round = self.probes.ended(job, circuit if job.failure.may_be_outage else None)
        self._call_ended(job)
        if job.log.revoked:
            return
        past.stopped_at(circuit)
        past.throttles = 0 if past.throttles <= THROTTLES else past.throttles
        self._note_failure(job, visit, now)
        if visit.began < past.due and kind is not Kind.PERMANENT:
            past.undecided = False  # It was only tried early.
        self.flow.note_release(case := self.flow.case(job, now))
        self.evidence.failed(case, expected)
        vouched = state.health.asked and circuit.unwitnessed < circuit.options.failures
        if round and vouched and not circuit.parent and self.probes.is_last_resort(round, circuit):
            # The health check has just passed, and stands in for a witness.
            circuit.unwitnessed += not case.step or bool(case.step.tier)
            self.flow.wait(job, Why.TOKEN, circuit, now)
        else:
            self._decide(job, now)
        state.spared[job.lane.partition.topic] += job.waits_for(Why.REPAIR)
        self.touch(circuit)
        self._settle(state, now)

    # Answers to effects.

    def granted(self, asked: TakeTokens, tokens: int, more_at: float, now: float) -> None:
        state = self._answered(asked)
        if asked.spare:
            state.tries.not_before = max(state.tries.not_before, more_at)
            if tokens and (job := state.tries.take_paid()):
                self.flow.try_early(job, state, now)
        else:
            state.tokens_at = more_at
            state.gates.set(
                Reason.BUDGET, tokens < asked.count or Reason.BUDGET in state.gates.since, now
            )
            for job in list(self.room.those(state.circuit, Why.TOKEN))[:tokens]:
                self.flow.follow_policy(job, now)
        self._settle(state, now)

    def health_checked(self, asked: CheckHealth, passed: bool, now: float) -> None:
        state = self._answered(asked)
        state.health.checked(passed, asked.stamp, now)
        self.flow.reconsider(state.circuit, now, Why.HEALTH_CHECK)
        self.flow.flush()

    def turn_claimed(self, asked: ClaimTurn, wait: float | None, now: float) -> None:
        """`wait` is 0 if a round may start, and None if the health check has failed."""
        state = self._answered(asked)
        if state.circuit.state == "open" and wait == 0:
            self.probes.start_round(state, state.circuit)
        elif state.circuit.state == "open":
            state.circuit.cool_down(now, self._rng)
            state.circuit.probe_at = state.circuit.probe_at if wait is None else now + wait

    def published(self, job: Job, now: float) -> None:
        """The broker has acknowledged its dead letter."""
        self.flow.finish(job, now)
        self.flow.flush()

    # Settings.

    def configure(
        self, state: DownstreamState, limits: Limits, paused_scopes: set[str], now: float
    ) -> None:
        state.limits = state.limit.limits = limits
        for key in paused_scopes:
            state.scopes.remember(key, now, insist=True)
        for circuit in state.circuits():
            circuit.configure(limits.breaker, now)
            paused = circuit.key in paused_scopes if circuit.parent else limits.paused
            if paused != (circuit.paused_since is not None):
                circuit.paused_since = now if paused else None
            self.touch(circuit)
        self._settle(state, now)

    def pause(self, state: DownstreamState, reason: Reason, holds: bool, now: float) -> None:
        state.gates.set(reason, holds, now)
        self.touch(state.circuit)
        self._settle(state, now)

    def _advance_by(self, time: float) -> None:
        if time < self._advances_at:
            self._advances_at = -math.inf
            self._wake()

    def _wait_ended(self, wait: Wait, now: float) -> None:
        case = self.flow.case(job := wait.job, now)
        if wait.why is Why.WITNESS and now >= witness_deadline(case):
            self.evidence.give_up_on_witness(case)
        self.flow.decide(job, now)
        self.touch(case.circuit)

    def _note_failure(self, job: Job, visit: Visit, now: float) -> None:
        past, state = job.history(), visit.state
        circuit = past.circuit or state.circuit
        past.undecided, past.witnessed, past.failures = True, False, past.failures + 1
        past.failed_stamp, past.successes_then = state.new_stamp(), circuit.successes
        past.successes_first = min(past.successes_first, circuit.successes)
        past.failed_at, past.since = now, min(past.since, now)
        past.try_at = next_try(past.since, now, self._rng)
        changes = circuit.changed_stamp, state.circuit.changed_stamp, state.limit.cut_stamp
        past.excused = visit.stamp < max(changes) and job.failure.may_be_outage

    def _call_ended(self, job: Job, succeeded: bool = False) -> None:
        self.probes.ended(job, None)
        self.flow.call_ended(job, succeeded)

    def _decide(self, job: Job, now: float) -> None:
        self.flow.decide(job, now)
        self.flow.flush()

    def _answered(self, effect: TakeTokens | CheckHealth | ClaimTurn) -> DownstreamState:
        state = self.downstreams[effect.downstream]
        state.asking.discard(type(effect))
        self.touch(state.circuit)
        return state

    def _settle(self, state: DownstreamState, now: float) -> None:
        """Workers look at a downstream's slots before `advance` is next called."""
        self._upkeep.derive(state, now)
        self.flow.flush()
