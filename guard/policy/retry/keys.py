"""Whether whole keys fail. Order would else hide a dead shard that has few keys.

Once all of its keys wait, nothing new fails. But when a record has gone to the DLT, the next one of
its key shows whether the key was to blame. If that keeps happening, the records behind a failed one
count as failures.
"""

from itertools import chain

from guard.policy.breaker.levels import TOP
from guard.policy.partitions.records import Job, Partition
from guard.policy.retry.verdict import IDLE, Case

MOST_FAILED_KEYS = 256


def will_leave(case: Case) -> None:
    """Others that hold up their keys wait for what its successor shows."""
    if case.past.counted and case.holds_up and not (case.past.released or case.step):
        case.home.dispatch.ended_at = case.now  # There is about to be something to call.
        if case.job.lane.partition.ordering != "strict":
            case.circuit.scout, case.circuit.scout_until = case.job.origin, case.now + IDLE


def leaves(job: Job) -> None:
    """For the DLT."""
    partition, key = job.lane.partition, job.key
    if key is None or not job.history().counted or partition.ordering in ("none", "strict"):
        return
    later = chain(partition.line_of(job) or (), partition.unfinished.values())
    alike = (e for e in later if e.key == key and e.record.offset > job.record.offset)
    if successor := next(alike, None):
        successor.history().follows_failure = job.history().circuit
    else:
        partition.failed_keys[key] = job.history().circuit
        if len(partition.failed_keys) > MOST_FAILED_KEYS:
            del partition.failed_keys[next(iter(partition.failed_keys))]


def arrive(partition: Partition, jobs: list[Job]) -> None:
    for job in jobs if partition.failed_keys else ():
        if job.key in partition.failed_keys:
            job.history().follows_failure = partition.failed_keys.pop(job.key)


def failed(case: Case) -> None:
    """For a record's first failure that counts."""
    level = case.circuit.levels[case.kind]
    known, level.repeats = level.keys_fail, level.repeats + bool(case.past.follows_failure)
    for partition in case.home.partitions if level.keys_fail and not known else ():
        for line in partition.lines.values():
            count_followers(line[0], len(line) - 1, case.now)


def count_followers(first: Job, count: int, now: float) -> bool:
    """True if they have counted."""
    if not (first.past and first.past.failed_stamp and (circuit := first.past.circuit)):
        return False
    level = circuit.levels.get(first.failure.kind)
    counts = level is not None and level.keys_fail
    for _ in range(min(count, int(TOP)) if counts else 0):
        circuit.count(first.failure.kind, now)
    return counts
