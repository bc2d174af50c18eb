"""Tells circuits how calls have ended, opens them, and settles the waits that this ends."""

import random
from collections.abc import Callable

from guard.api.failure import Kind
from guard.policy.breaker.circuit import Circuit, Suspicion
from guard.policy.breaker.levels import TOP
from guard.policy.breaker.probes import Probes
from guard.policy.downstream import DownstreamState
from guard.policy.partitions.history import Why
from guard.policy.partitions.records import Job
from guard.policy.retry import keys
from guard.policy.retry.flow import Flow
from guard.policy.retry.retries import has_run_out
from guard.policy.retry.verdict import IDLE, LOOK_AT, Case

DOUBTS = (Why.WITNESS, Why.LAST_LOOK, Why.HEALTH_CHECK, Why.TOKEN)


class Evidence:
    def __init__(
        self, flow: Flow, probes: Probes, rng: random.Random, touch: Callable[[Circuit], None]
    ) -> None:
        self._flow = flow
        self._probes = probes
        self._rng = rng
        self._touch = touch

    def succeeded(
        self,
        state: DownstreamState,
        circuit: Circuit,
        job: Job,
        stamp: int,
        began: float,
        now: float,
    ) -> None:
        flow = self._flow
        if not circuit.closed and job in flow.probes:
            state.recoveries += not circuit.parent
            self.close(state, circuit, passed_failures=self._probes.has_passed(circuit, job))
        elif not circuit.closed or stamp < circuit.changed_stamp:
            return
        else:
            circuit.passed_failures = False
        waiting = flow.room.those(circuit, Why.WITNESS)
        witnessed = [each for each in waiting if each.history().failed_stamp <= stamp]
        for case in (flow.case(each, now) for each in witnessed):
            # The dependency may have been down until just now.
            late = began > case.past.failed_at + IDLE or case.is_in_rare_block
            case.past.excused |= late and not case.past.counted
            case.past.witnessed = True
        circuit.succeeded(stamp, now)
        for each in witnessed:
            flow.decide(each, now)
        while first := next(iter(flow.room.those(circuit, Why.LAST_LOOK)), None):
            enough = circuit.successes >= first.history().successes_then + LOOK_AT
            if enough or first.lane.partition.holds_up(first):
                flow.decide(first, now)
            if first.waits_for(Why.LAST_LOOK):
                break
        self._touch(circuit)

    def repaired(self, job: Job, now: float) -> None:
        """A record that had a history has succeeded."""
        past, home = job.history(), self._flow.home(job)
        # The second has failed under an earlier owner, who may have found that its key fails.
        key_works = past.follows_failure or (past.known and not past.failed_stamp)
        own = past.circuit or past.follows_failure or home.circuit
        for circuit in filter(None, (own, own.parent)):
            circuit.repairs += past.known
            for kind, level in circuit.levels.items():
                level.repeats = 0 if key_works else level.repeats
                if past.counted and past.failed_stamp and job.failure.kind is kind:
                    level.repaired += level.since is not None
            if past.follows_failure:
                circuit.scout_until = 0
                self._flow.reconsider(circuit, now, Why.LAST_LOOK)

    def failed(self, case: Case, expected: bool) -> None:
        """`expected` if its batch was known to hold a bad record."""
        job, past, circuit, state, _, now = case
        first, past.known = not past.known, past.known or case.kind is not Kind.NOT_READY
        if case.kind is Kind.PERMANENT or past.released:
            return
        state.errors[job.failure.error] += 1
        if case.kind is Kind.NOT_READY:
            # To be late is normal, but not to be later than the policy allows.
            attempt = job.attempt if past.undecided else 0
            retry = job.lane.partition.retry
            if not past.counted and has_run_out(retry, attempt, now - past.since):
                self._count(case)
                keys.failed(case)
            return
        circuit.failed_at = now
        if past.excused or not circuit.closed:
            circuit.in_a_row += not circuit.closed
            return
        # If it is blamed only now, the successes since it first failed may have made up for it.
        made_up = (circuit.successes - past.successes_first) * circuit.levels[case.kind].drain
        past.counted |= made_up >= TOP
        if expected and not (past.counted or state.limit.rising):
            self._count(case)
        elif not (past.counted or state.limit.rising):
            before = circuit.suspicions.get(job.origin)
            speaks = before.first if before else first
            suspicion = Suspicion(past, past.failed_stamp, case.kind, speaks)
            circuit.suspicions[job.origin] = suspicion
        if past.since == now:
            keys.failed(case)
        if first and not expected:
            self._count_towards_opening(state, circuit, now)

    def give_up_on_witness(self, case: Case) -> None:
        _, past, circuit, state, _, now = case
        # Slow successes from before an outage can break up its run of failures.
        if sum(each.first for each in circuit.suspicions.values()) >= circuit.enough():
            return self.open(state, circuit, now)
        circuit.confirm(past.failed_stamp if case.holds_up else state.dispatch.stamp, now)
        circuit.unwitnessed += 1
        past.witnessed = True
        if case.holds_up:  # The record behind it will speak for the others that wait.
            circuit.failed_at = now
        return self._touch(circuit)

    def open(
        self, state: DownstreamState, circuit: Circuit, now: float, since: float | None = None
    ) -> None:
        circuit.opened_at = now if since is None else since
        circuit.changed_stamp = state.new_stamp()
        circuit.suspicions.clear()
        if circuit.key is not None:
            state.scope_changes.append((circuit.key, "is open"))
        circuit.cool_down(now, self._rng)
        self._flow.reconsider(circuit, now, *DOUBTS)
        self._touch(circuit)

    def close(
        self, state: DownstreamState, circuit: Circuit, passed_failures: bool = False
    ) -> None:
        circuit.close(passed_failures)
        circuit.changed_stamp = state.new_stamp()
        self._probes.end_round(circuit)
        state.tries.bring_forward()
        if circuit.key is not None:
            state.scope_changes.append((circuit.key, "is back"))
            for job in self._flow.room.those(circuit, Why.CIRCUIT):
                job.history().witnessed = True
        self._touch(circuit)

    def _count(self, case: Case) -> None:
        """No outage can explain it."""
        case.past.known = True
        case.circuit.count(case.kind, case.now, case.past)
        # As for other failures, a scope that is dead must not degrade the others.
        if (parent := case.circuit.parent) and case.kind is Kind.NOT_READY:
            parent.count(case.kind, case.now, case.past)
            self._touch(parent)

    def _count_towards_opening(self, state: DownstreamState, circuit: Circuit, now: float) -> None:
        if (parent := circuit.parent) and not circuit.in_a_row and parent.closed:
            parent.in_a_row += 0.5  # Some scopes are always down, so it takes twice as many.
            self._touch(parent)
            if parent.in_a_row >= parent.options.failures:
                self.open(state, parent, now)
        if circuit.failed_for_the_first_time():
            self.open(state, circuit, now)
