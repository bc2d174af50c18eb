"""What stands still, how late the stream is and when it will catch up, over all replicas."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from guard.api.status import MOST_LISTED_KEYS, Blockage, HeldKey, Margin
from guard.fleet import waits
from guard.fleet.operator import FleetStatus

KEEPS_UP = 10.0
"""A stream whose oldest record is younger than this many seconds has nothing to catch up."""
DRAINS = 1.1
"""With so many times as many out as in, the records that waited are leaving."""
FLOWS = 0.5
"""With fewer out than this share of those in, to wait is the rule and no exception."""
LEAST_GAIN = 0.01
"""Records a second. Less is what remains of a rate that has ended."""
MOST_PARTITIONS = 12

When = Callable[[datetime], str]


def duration(seconds: float) -> str:
    """In its two largest units."""
    whole = round(abs(seconds))
    parts = [(whole // 86400, "d"), (whole // 3600 % 24, "h"), (whole // 60 % 60, "m")]
    return " ".join([f"{n}{unit}" for n, unit in (*parts, (whole % 60, "s")) if n][:2]) or "0s"


def per_second(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{round(rate, 1 if rate >= 1 else 2):g}"


def blocked(fleet: FleetStatus) -> list[Blockage]:
    """One for each topic and cause, the largest first."""
    found: dict[tuple[str, str], Blockage] = {}
    for each in (each for replica in fleet.replicas.values() for each in replica.backlog.blocked):
        empty = each.model_copy(update={"partitions": [], "records": 0})
        same = found.setdefault((each.topic, waits.words(each.waits_for)), empty)
        same.partitions = sorted({*same.partitions, *each.partitions})
        same.since, same.records = min(same.since, each.since), same.records + each.records
    return sorted(found.values(), key=lambda each: -each.records)


def held_keys(fleet: FleetStatus) -> list[HeldKey]:
    keys = (key for replica in fleet.replicas.values() for key in replica.held_keys)
    return sorted(keys, key=lambda key: (-key.behind, key.since))[:MOST_LISTED_KEYS]


def margin(fleet: FleetStatus) -> Margin | None:
    found = filter(None, (replica.backlog.margin for replica in fleet.replicas.values()))
    return max(found, key=Margin.urgency, default=None)


def is_near_retention(fleet: FleetStatus) -> bool:
    return bool((found := margin(fleet)) and found.is_near)


def has_stopped(fleet: FleetStatus) -> bool:
    """Every replica's breaker keeps calls from the downstream."""
    return bool(fleet.replicas) and all("breaker" in r.paused for r in fleet.replicas.values())


def standstill(fleet: FleetStatus, when: When) -> Iterator[str]:
    replicas = fleet.replicas.values()
    if has_stopped(fleet):
        since = max(replica.paused["breaker"] for replica in replicas)
        count = sum(r.backlog.unfinished if r.topics else r.parked for r in replicas)
        yield (
            f"All calls have stopped since {when(since)}, because they fail. "
            f"Records that wait: {count:,}."
        )
    for each in blocked(fleet)[:MOST_LISTED_KEYS]:
        numbers = ", ".join(map(str, each.partitions[:MOST_PARTITIONS]))
        numbers += ", ..." if len(each.partitions) > MOST_PARTITIONS else ""
        yield (
            f"Blocked since {when(each.since)}: {each.records:,} records of "
            f"{each.topic}[{numbers}] stand still, waiting for {waits.words(each.waits_for)}."
        )


def lateness(fleet: FleetStatus, when: When) -> Iterator[str]:
    if not fleet.has_topics:
        return
    backlogs = [replica.backlog for replica in fleet.replicas.values()]
    known = all(replica.lag_known for replica in fleet.replicas.values())
    count = sum(each.unfinished for each in backlogs)
    oldest = min(((b.oldest_at, b.oldest) for b in backlogs if b.oldest_at), default=None)
    age = max(0, (datetime.now(UTC) - oldest[0]).total_seconds()) if oldest else 0
    unfinished = f"Unfinished records: {'' if known else 'at least '}{count:,}."
    yield f"{unfinished} The oldest, {oldest[1]}, is {duration(age)} old." if oldest else unfinished
    if age >= KEEPS_UP or is_near_retention(fleet):
        yield _retention(margin(fleet), when)
    if known and any(each.arriving is not None for each in backlogs):
        arriving = sum(each.arriving or 0 for each in backlogs)
        leaving = sum(each.leaving or 0 for each in backlogs)
        flow = f"Records a second: {per_second(arriving)} in, {per_second(leaving)} out."
        yield f"{flow} {_estimate(fleet, age, arriving, leaving)}"


def _retention(margin: Margin | None, when: When) -> str:
    if margin is None:
        return "No limit of retention is known."
    used = f"{margin.used:.0%} of the {margin.setting} of {margin.topic} is used"
    if margin.ends is None:
        return f"Kafka deletes nothing unfinished until more records arrive: {used}."
    return f"Kafka may delete unfinished records from {when(margin.ends)}: {used}."


def _estimate(fleet: FleetStatus, age: float, arriving: float, leaving: float) -> str:
    replicas = fleet.replicas.values()
    count = sum(replica.backlog.unfinished for replica in replicas)
    waiting = sum(replica.backlog.waiting for replica in replicas)
    if count and all(replica.paused.keys() & {"breaker", "operator"} for replica in replicas):
        return "It is not catching up."
    if age < KEEPS_UP:
        return "It keeps up."
    # A healthy stream always has some retries, which are old and never run out.
    is_steady = FLOWS * arriving - LEAST_GAIN < leaving < DRAINS * arriving + LEAST_GAIN
    if count - waiting <= KEEPS_UP * leaving and is_steady:
        return (
            f"It keeps up, apart from records that wait: {waiting:,}."
            if waiting
            else "It keeps up."
        )
    if leaving - arriving < LEAST_GAIN:
        return "It is not catching up."
    return f"At this pace it catches up in {duration(max(1, count / (leaving - arriving)))}."
