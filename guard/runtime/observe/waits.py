"""What a record waits for, in the terms of a status."""

from datetime import UTC, datetime

from guard.api.status import Waiting
from guard.policy.breaker.circuit import Circuit
from guard.policy.partitions.history import Why
from guard.policy.partitions.records import Job
from guard.wire.message import coordinates

LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def waiting(job: Job, now: float) -> Waiting:
    """For a record that is ready, or is being tried, it says what has stopped it last."""
    partition, wait = job.lane.partition, job.wait
    running = job.lane.running
    alike = running and partition.line_name(job) is not None and running.key == job.key
    first = next(iter(partition.line_of(job) or ()), running if running and alike else job)
    follows = wait.why is Why.KEY if wait else first.record.offset < job.record.offset
    if follows:
        behind = None if first is job else coordinates(first.record)
        return Waiting(why=Why.KEY.value, downstream=partition.downstream, behind=behind)
    circuit = (wait.circuit if wait else None) or (job.past.circuit if job.past else None)
    why = wait.why.value if wait else "call"
    if circuit is None:
        return Waiting(why=why, downstream=partition.downstream)
    if wait is None or wait.why is Why.CIRCUIT:
        why = _stopped_by(circuit, now)
    return Waiting(why=why, downstream=circuit.downstream, scope=circuit.key)


def _stopped_by(circuit: Circuit, now: float) -> str:
    if circuit.paused_since is not None:
        return "paused"
    return "throttled" if now < circuit.throttled_until else "call" if circuit.closed else "open"


def waits_since(job: Job) -> float | None:
    """Its reason may have changed since."""
    if job.past and job.past.failed_stamp:
        return job.past.since
    return wait.since if (wait := job.wait) else None


def time_of(seconds: float) -> datetime:
    """A record's timestamp and a topic's retention can be any number."""
    return datetime.fromtimestamp(round(min(seconds, LATEST), 3), UTC)
