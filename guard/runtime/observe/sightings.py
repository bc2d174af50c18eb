"""Answers `guard find` from the records in memory."""

import heapq
import math

from guard.api.status import Waiting
from guard.policy.cluster.questions import Answer, Question, Sighting
from guard.policy.dispatch.gates import Reason
from guard.policy.partitions.history import Why
from guard.policy.partitions.records import Copy, Job, origin_offset
from guard.runtime.clock import Clock
from guard.runtime.consume.feed import Feed
from guard.runtime.downstream import Downstream
from guard.runtime.observe.waits import time_of, waiting, waits_since
from guard.wire.message import coordinates

OLDEST = 5
"""Of a key's records that nobody has named. They are why the others wait."""

_PAUSES = {
    Reason.OPERATOR: "paused",
    Reason.BREAKER: "open",
    Reason.THROTTLED: "throttled",
    Reason.BUDGET: Why.TOKEN.value,
    Reason.PUBLISH_FAILED: "publish_failed",
}


def answer(
    question: Question, downstream: Downstream, feeds: list[tuple[int, Feed]], clock: Clock
) -> Answer:
    offsets = {offset for *_, offset in question.origins}
    named, others, positions = [], [], []
    for _, feed in feeds:
        if feed.target.downstream is not downstream:
            continue
        if (place := feed.checkpoint.address[1:]) in question.logs:
            positions.append((*place, feed.log.position))
        for job in feed.log.unfinished.values():
            if job.record.offset in offsets and job.origin in question.origins:
                named.append((job, feed))
            elif job.key in question.keys:
                others.append((job, feed))
    oldest = heapq.nsmallest(OLDEST, others, lambda each: origin_offset(each[0]))
    calls = downstream.pool.call_starts()
    return Answer(
        records=[_sighting(*each, calls.get(each[0]), clock) for each in (*oldest, *named)],
        positions=positions,
        dead_letter_topics=sorted({each.dead_letter_topic for each in downstream.routes.values()}),
    )


def _sighting(job: Job, feed: Feed, called_at: float | None, clock: Clock) -> Sighting:
    now, to_wall = clock.now(), clock.wall() - clock.now()
    if called_at is not None and job.wait is None:
        cause, since, next_at = None, called_at + to_wall, math.inf
    else:
        cause, since, next_at = _wait(job, feed.target.downstream, now)
        since = min(since + to_wall, job.written if isinstance(job, Copy) else math.inf)
    return Sighting(
        origin=job.origin,
        timestamp=job.record.timestamp,
        copy_at=(*feed.checkpoint.address[1:], job.offset) if feed.log.tier else None,
        attempt=job.attempt,
        error=job.failure.error if hasattr(job, "failure") else None,
        waits_for=cause,
        since=time_of(since) if since < math.inf else None,
        next_at=time_of(max(next_at, now) + to_wall) if next_at < math.inf else None,
    )


def _wait(job: Job, home: Downstream, now: float) -> tuple[Waiting, float, float]:
    """For what, since when and until when. A time that is not known is infinite."""
    cause, since = waiting(job, now), waits_since(job)
    since, gates = math.inf if since is None else since, home.state.gates.since
    circuit = (job.wait and job.wait.circuit) or (job.past and job.past.circuit)
    at_home = cause.why == "call" or (circuit is home.state.circuit and cause.why == "throttled")
    if at_home and (pause := next((p for p in _PAUSES if p in gates), None)):
        cause, circuit = Waiting(why=_PAUSES[pause], downstream=home.name), home.state.circuit
        since = min(since, gates[pause])
    elif cause.why == "call" and (running := job.lane.running) and running is not job:
        cause.behind = coordinates(running.record)
    if circuit and cause.why in ("open", "throttled"):
        return cause, since, circuit.probe_at if cause.why == "open" else circuit.throttled_until
    if job.waits_for(Why.RETRY, Why.REPAIR, Why.WITNESS):
        past = job.history()
        tried = circuit and job in home.scheduler.downstreams[circuit.downstream].tries.waiting
        due = past.due if job.waits_for(Why.RETRY) else math.inf
        return cause, since, min(past.try_at if tried else math.inf, due)
    return cause, since, math.inf
