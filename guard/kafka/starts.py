"""Where a member begins to read a partition.

`auto_offset_reset="latest"` passes over what a topic held before the guard came to it, and nothing
else. A partition or a topic that is added later, or made again, is read from its start.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from aiokafka import TopicPartition

from guard.api.errors import StartupError
from guard.kafka.commits import Commits
from guard.kafka.internals import consumers, membership
from guard.kafka.internals.brokers import Brokers
from guard.runtime.ports import Commit, Place, Start
from guard.wire import handover

log = logging.getLogger("guard")

WAIT_FOR_FIRST_COMMIT = 2.0


class Starts:
    def __init__(self, consumer: Any, brokers: Brokers, commits: Commits, reset: str) -> None:
        self._consumer, self._brokers, self._commits = consumer, brokers, commits
        self._reset = reset
        self._unmet: set[str] | None = None
        """Topics that were there at the start, and in which the guard is not known to have been."""
        self._ids: defaultdict[str, set[str]] = defaultdict(set)

    def exist(self, topics: Collection[str]) -> None:
        self._unmet = set(topics) if self._unmet is None else self._unmet

    def saw(self, topic: str, id: str) -> None:
        """It keeps all that the topic has had, since a broker that lags may give an old one."""
        if id and id not in (known := self._ids[topic]):
            if known:
                log.error("The topic %s was deleted and made again: reading it anew", topic)
            known.add(id)

    async def of(self, places: Collection[Place]) -> dict[Place, Start]:
        """Each partition's first offset to read, and the group's commit."""
        consumer = self._consumer
        if self._reset == "latest":
            await self._meet_topics(places)
        commits = await self._commits.read(places)
        starts = {place: commit.offset for place, commit in commits.items()}
        # A rebalance listener of the user's may have sought.
        sought = {place: consumers.position(consumer, place) for place in places}
        starts |= {place: at for place, at in sought.items() if at is not None}
        new = [TopicPartition(*place) for place in places if place not in starts]
        unknown = sorted(tp for tp in new if tp.topic not in self._ids)
        if unknown and self._reset not in ("earliest", "latest"):
            raise StartupError(
                f"the group has no offset for {_names(unknown[:1])} and "
                f"auto_offset_reset is {self._reset!r}: commit one, or use 'earliest'"
            )
        if new and self._reset == "latest":
            log.warning("Reading %s from the start: added since the group began", _names(new))
        starts |= await consumer.beginning_offsets(new)
        return {place: Start(starts[place], *commits.get(place, (None, ""))) for place in places}

    async def _meet_topics(self, own: Collection[Place]) -> None:
        """Commits the ends of a new topic's partitions that have no commit, in one step.

        So once the guard has been in a topic, a partition without a commit has been added. That is
        not so before: librdkafka commits only those from which it has read. The owner of the first
        partition does it, since a second such commit could pass records that have been read.
        """
        consumer, topics = self._consumer, self._consumer.subscription()
        unmet = self._unmet = set(topics) if self._unmet is None else self._unmet
        loop = asyncio.get_running_loop()
        wait_until = loop.time() + WAIT_FOR_FIRST_COMMIT
        while unmet & topics:
            await self._brokers.refresh()
            known = consumer.partitions_for_topic
            every = [TopicPartition(t, n) for t in unmet & topics for n in known(t) or ()]
            commits = await self._commits.read(every)
            missing = [tp for tp in every if tp not in commits]
            unmet -= {tp.topic for tp in every} - {tp.topic for tp in missing}
            unmet -= {p.topic for p, each in commits.items() if handover.is_ours(each.metadata)}
            if not (needed := {place.topic for place in own} & unmet):
                return
            late = loop.time() >= wait_until
            first = {topic for topic in needed if late or Place(topic, 0) in own}
            if partitions := [tp for tp in missing if tp.topic in first]:
                await self._pass_over(await consumer.end_offsets(partitions))
            else:
                await asyncio.sleep(0.05)

    async def _pass_over(self, ends: Mapping[Place, int]) -> None:
        commits = {place: Commit(end, handover.UNREAD) for place, end in ends.items()}
        for error in (
            await self._commits.store(commits, membership.member(self._consumer))
        ).values():
            raise error
        if passed := [place for place, end in ends.items() if end]:
            # Kafka keeps nothing by which a new group could be told from one that it has forgotten.
            log.error(
                "The group %s has no offset for %s, and auto_offset_reset is 'latest': the records "
                "that are there now will not be read. Unless the group is new to them, its offsets "
                "have expired or were deleted",
                *(self._commits.group, _names(passed)),
            )


def _names(places: Collection[Place]) -> str:
    names = [f"{topic}[{partition}]" for topic, partition in sorted(places)]
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
