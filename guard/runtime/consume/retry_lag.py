"""Counts the group's unfinished records in its retry topics. Kafka has it, so it needs no Redis."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from guard.runtime.consume.feed import Feed, Target
from guard.runtime.downstream import Downstream
from guard.runtime.ports import Commit, Consumer, Place
from guard.wire import handover
from guard.wire.handover import Address


async def measure_retry_lag(
    consumer: Consumer,
    targets: Mapping[str, Target],
    partitions: Mapping[str, int],
    own: Mapping[Place, Feed],
) -> None:
    places = (Place(topic, number) for topic in targets for number in range(partitions[topic]))
    others = [place for place in places if place not in own]
    bounds = await consumer.bounds(others) if others else {}
    used = [place for place, (oldest, end) in bounds.items() if oldest < end]
    if (commits := await consumer.committed(used) if used else {}) is None:
        return
    totals = Counter[Downstream]({target.downstream: 0 for target in targets.values()})
    for place in used:
        (oldest, end), target = bounds[place], targets[place.topic]
        commit = commits.get(place, Commit(oldest))
        finished = _finished(commit, Address(target.route.group, *place))
        totals[target.downstream] += max(0, end - max(oldest, finished))
    for feed in own.values():
        totals[feed.target.downstream] += feed.unfinished
    for downstream, total in totals.items():
        if total != downstream.state.retry_lag:
            downstream.state.retry_lag = total
            downstream.changed()


@lru_cache(maxsize=1024)
def _finished(commit: Commit, address: Address) -> int:
    return handover.read(commit.metadata, address, commit.offset).finished_count
