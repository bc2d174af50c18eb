"""What becomes of a record that has failed: in a handler, a block or a batch alike.

It is asked at the failure, and again whenever a wait ends. The first row that matches wins.
docs/how-it-decides.md shows the same table.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from guard.api.failure import Kind
from guard.policy.breaker.circuit import Circuit
from guard.policy.downstream import DownstreamState
from guard.policy.partitions.history import History, Why
from guard.policy.partitions.records import Job
from guard.policy.retry.retries import Step, next_step
from guard.policy.retry.tries import LONGEST_WAIT

IDLE = 1.0
"""With nothing to call for this long, no more evidence will come."""
BRIEF = 10.0
"""Nor will enough come from a trickle of records, or from calls that show nothing."""
LOOK_AT = 200
"""Successes, after which a failure was not the first of an incident."""
THROTTLES = 4
"""A record that is throttled this often, as the first after a pause, may itself be the cause."""


class Case(NamedTuple):
    job: Job
    past: History
    circuit: Circuit
    owner: DownstreamState
    """The circuit's downstream."""
    home: DownstreamState
    """The handler's."""
    now: float

    @property
    def kind(self) -> Kind:
        return self.job.failure.kind

    @property
    def step(self) -> Step | None:
        retry = self.job.lane.partition.retry
        return next_step(retry, self.job.attempt, self.kind, self.past.released)

    @property
    def holds_up(self) -> bool:
        return self.job.lane.partition.holds_up(self.job)

    @property
    def is_in_rare_block(self) -> bool:
        """Its next call may be hours away. One that all records have needed is like the body."""
        circuit, body = self.circuit, self.home.circuit
        needed_by_all = circuit.successes >= body.successes and (body.successes or self.holds_up)
        return circuit is not body and bool(circuit.parent or not needed_by_all)

    @property
    def idle_at(self) -> float:
        """The soonest that the handlers can have had nothing to call for long enough."""
        dispatch = self.home.dispatch
        filling = self.home.accumulator.next_due < math.inf
        busy = dispatch.running or dispatch.queue or filling or self.home.gates.stop_calls
        return (self.now if busy else max(dispatch.ended_at, self.past.failed_at)) + IDLE


class Ruling(NamedTuple):
    why: Why | None
    """None if the record runs again."""
    at: Circuit | None = None
    until: float = math.inf
    tried: bool = False
    """It is tried now and then while it waits."""


def _is_bad(case: Case) -> Ruling | None:
    return _policy(case) if case.past.released or case.kind is Kind.PERMANENT else None


def _is_shut_out(case: Case) -> Ruling | None:
    if case.kind is not Kind.NOT_READY and (obstacle := case.circuit.obstacle(case.now)):
        return Ruling(Why.CIRCUIT, obstacle)
    return None


def _is_in_incident(case: Case) -> Ruling | None:
    owner = case.owner
    suspect = case.kind is not Kind.NOT_READY and (owner.health.failing or owner.limit.rising)
    if suspect or case.circuit.holds(case.kind):
        return Ruling(Why.REPAIR, case.circuit, tried=True)
    return None


def _is_excused(case: Case) -> Ruling | None:
    if not case.past.excused:
        return None
    if case.circuit.passed_failures:  # It is most likely bad, and must not hold the good ones up.
        return Ruling(Why.REPAIR, case.circuit, tried=True)
    # That a downstream is back says little of one of its scopes.
    doubtful = case.circuit.parent or _is_throttled(case)
    return Ruling(None) if not doubtful or _has_witness(case) else None


def _may_retry_in_place(case: Case) -> Ruling | None:
    step = case.step
    return _policy(case) if step and not step.tier and not _is_throttled(case) else None


def _lacks_witness(case: Case) -> Ruling | None:
    if _has_witness(case):
        waited_in_vain = case.circuit.successes == case.past.successes_then
        return _ask_health_check(case) if waited_in_vain else None
    return Ruling(Why.WITNESS, case.circuit, witness_deadline(case), tried=_is_patient(case))


def _is_bound_for_dlt(case: Case) -> Ruling | None:
    if case.step:
        return None
    return _ask_health_check(case) or _take_last_look(case) or _suspect_own_load(case)


def _take_last_look(case: Case) -> Ruling | None:
    past, circuit, now = case.past, case.circuit, case.now
    if (level := circuit.levels[case.kind]).accepted:
        return None
    height = level.height
    if case.holds_up:
        # One at a time: the record behind it will show whether whole keys fail.
        if now < circuit.scout_until and circuit.scout != case.job.origin:
            return Ruling(Why.LAST_LOOK, circuit, circuit.scout_until)
        is_lone = height <= 1
    else:
        is_lone = height <= 0 and circuit.successes >= past.successes_then + LOOK_AT
    if is_lone and now >= circuit.netting_until:
        return None
    # The more have failed, the more it is worth to see how this goes on.
    longest = min(BRIEF * max(1, height), circuit.options.patience)
    until = min(past.failed_at + longest, case.idle_at)
    return Ruling(Why.LAST_LOOK, circuit, until) if case.now < until else None


def _suspect_own_load(case: Case) -> Ruling | None:
    """Near its limit a dependency refuses a call now and then, so one failure proves nothing."""
    limited = case.owner.limit.finding.cause and case.job.failure.may_be_outage
    return Ruling(None) if limited and case.past.failures == 1 else None


def _ask_health_check(case: Case) -> Ruling | None:
    health = case.owner.health
    unasked = health.asked and health.passed_stamp < case.past.failed_stamp
    matters = unasked and case.kind is not Kind.NOT_READY
    return Ruling(Why.HEALTH_CHECK, case.owner.circuit) if matters else None


def _policy(case: Case) -> Ruling:
    return Ruling(Why.TOKEN, case.owner.circuit)


class Row(NamedTuple):
    when: str
    then: str
    rule: Callable[[Case], Ruling | None]


TABLE = (
    Row("its failure is permanent, or an operator has released it", "follows its policy", _is_bad),
    Row("its breaker is open, or it is throttled or paused", "waits until that ends", _is_shut_out),
    Row(
        "more records fail in this way than is usual, or the health check fails",
        "waits, and is tried now and then",
        _is_in_incident,
    ),
    Row("it failed during one of those two, which is now over", "runs again", _is_excused),
    Row(
        "its policy has a blocking retry left, which runs in place",
        "follows its policy",
        _may_retry_in_place,
    ),
    Row("no call has succeeded since it failed", "waits for one", _lacks_witness),
    Row(
        "its next stop is the dead-letter topic",
        "waits briefly, in case an incident has just begun",
        _is_bound_for_dlt,
    ),
    Row("none of these holds", "follows its policy", _policy),
)


def verdict(case: Case) -> Ruling:
    return next(ruling for row in TABLE if (ruling := row.rule(case)))


def witness_deadline(case: Case) -> float:
    """When to give up on a witness, as things stand."""
    if _is_patient(case):
        # No witness can come past a record that is in the way.
        longest = min(case.circuit.options.patience, LONGEST_WAIT if case.holds_up else math.inf)
        return math.inf if _is_throttled(case) else case.past.since + longest
    # A call that hangs may yet be the witness, so only calls that have ended count.
    failed_at = case.circuit.failed_at
    shown_nothing = case.home.dispatch.ended_at >= failed_at + BRIEF - IDLE
    # If others have failed too, a slow topic may yet show that it is an outage.
    idle_at = max(case.idle_at, failed_at + (BRIEF if len(case.circuit.suspicions) > 1 else IDLE))
    return min(idle_at, failed_at + BRIEF) if shown_nothing else idle_at


def _has_witness(case: Case) -> bool:
    return case.kind is Kind.NOT_READY or case.past.witnessed


def _is_throttled(case: Case) -> bool:
    return case.past.throttles == THROTTLES


def _is_patient(case: Case) -> bool:
    return _is_throttled(case) or (case.is_in_rare_block and not case.past.counted)
