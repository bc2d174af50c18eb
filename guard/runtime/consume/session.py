"""The main consumer's life in its group: assignments, and one commit for all of their logs."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from guard.policy.partitions.records import MOST_RECORDS
from guard.runtime.clock import Clock, Flag, wait_while, within
from guard.runtime.consume.buffers import Buffers
from guard.runtime.consume.committer import Committer
from guard.runtime.consume.feed import Feed, Target
from guard.runtime.consume.reader import BATCH, MEASURE_EVERY, Reader
from guard.runtime.consume.retries import RetryReader
from guard.runtime.execute.quarantine import Quarantine
from guard.runtime.ports import Consumer, Place, Start
from guard.wire.handover import UNREAD
from guard.wire.message import Message

log = logging.getLogger("guard")

ALL_BUFFERS = 20_000
"""Records, shared among the partitions."""
LAST_MIRROR = 1.0


class Session(Reader):
    def __init__(
        self, consumer: Consumer, buffers: Buffers, clock: Clock, quarantine: Quarantine
    ) -> None:
        super().__init__(consumer, buffers, clock)
        self.joined = Flag(clock)
        self.retries: RetryReader | None = None
        """None while there is no retry topic."""
        self._most_records = MOST_RECORDS
        self._committer = Committer(consumer, clock)
        self._quarantine = quarantine
        self._letting_go = False
        self._crashed: Callable[[], bool] = bool

    async def subscribe(self, targets: Mapping[str, Target]) -> None:
        if targets.keys() != self.targets.keys():
            await self.revoked()
            self.targets = targets
            self.consumer.subscribe(list(targets), self)

    async def close(self, crashed: Callable[[], bool] = bool) -> None:
        """`crashed` is asked late: when asyncio cancels all tasks, the error comes after this."""
        self.closed, self._crashed = True, crashed
        await self.revoked()

    async def keep_committing(self) -> None:
        while True:
            await self._committer.until_due()
            for reader in filter(None, (self, self.retries)):
                reader.catch_up()
            if self.in_group:
                await self._committer.commit(self._all_feeds())
            self._quarantine.review()

    async def keep_measuring(self) -> None:
        await self._assigned.wait()
        while True:
            await self.measure()
            await self._assigned.wait(self._clock.now() + MEASURE_EVERY, routine=True)

    def catch_up(self) -> None:
        super().catch_up()
        for feed in self.feeds.values():
            if feed.partition.ahead:  # Their originals may have been passed without a delivery.
                feed.target.downstream.offer(feed.partition, [])

    def room(self, place: Place) -> int:
        # Until its retry logs are read, it is not known which keys wait there.
        if (feed := self.feeds.get(place)) is None or feed.partition.inherited is not None:
            return 0
        partition = feed.partition
        room = self._buffers.room(partition) if partition.has_room(self._most_records) else 0
        partition.full = not room
        if partition.waiting and not room:
            feed.target.downstream.scheduler.make_way(partition, self._clock.now())
        return room

    async def assigned(self, starts: Mapping[Place, Start]) -> None:
        if self.closed:
            return
        for place, start in starts.items():
            if place.topic in self.targets:
                target = self.targets[place.topic]
                self._add(place, target, start)
                if start.metadata == UNREAD and start.position:
                    target.route.counts.resets["skipped"] += 1
        self.in_group = True
        self._buffers.count(self, self.feeds.values())
        self._most_records = max(100, min(MOST_RECORDS, ALL_BUFFERS // max(1, len(self.feeds))))
        self._most_in_poll = min(BATCH, self._most_records)
        self.adopt(self.feeds)
        if self.retries:
            self.retries.follow_soon()
        await self._report_lost_offsets()
        # Without it, the next owner might start at the partition's end, or not know of a crash.
        await self._committer.commit(self.feeds)
        self._committer.soon.set()
        self.joined.set()
        self._assigned.set()

    def adopt(self, feeds: Mapping[Place, Feed]) -> None:
        """Before any of their records is read."""
        self._committer.remember(self._all_feeds())
        self._quarantine.add(feeds.values(), self._committer.soon)

    async def revoked(self) -> None:
        """Stops dispatch, drains for a bounded time, cancels, and commits what is finished."""
        await wait_while(self._clock, lambda: self._letting_go)
        self._letting_go, self.in_group = True, False
        try:
            feeds, self.feeds = self.feeds, {}
            draining = []
            for downstream in dict.fromkeys(feed.target.downstream for feed in feeds.values()):
                own = [f.partition for f in feeds.values() if f.target.downstream is downstream]
                downstream.scheduler.revoke(own)
                draining.append(downstream.let_go(own, self.consumer.drain_time))
            self._quarantine.forget_revoked()
            await asyncio.gather(*draining)
            retry_feeds = self.retries.let_go() if self.retries else {}
            await self._committer.last_commit(feeds | retry_feeds, self._crashed())
            if self.retries:
                await within(self._clock, self.retries.mirror(retry_feeds), LAST_MIRROR)
        finally:
            self._letting_go = False

    def renew(self, old: Feed, starts: Mapping[Place, Start]) -> None:
        """One of a partition's logs has changed. They all begin again, at `starts` or else as far
        as they had come, since their keys' lines span them."""
        partition, place = old.partition, old.main
        if (main := self.feeds.get(place)) is None or main.partition is not partition:
            return
        main.target.downstream.drop(partition)
        if self.retries:
            self.retries.forget(partition, starts)
        start = starts.get(place) or main.checkpoint.cut_at(partition.position)
        new = self._add(place, main.target, start)
        new.checkpoint.lineage = self.consumer.lineage(place)
        self._quarantine.add([new], self._committer.soon)
        self.consumer.seek(place, start.position)

    def _add(self, place: Place, target: Target, start: Start) -> Feed:
        feed = self.feeds[place] = Feed.of_main(target, place, start, self._clock)
        feed.partition.generation = self.consumer.generation
        if self.retries is None:
            feed.partition.inherited = None
        return feed

    def _offer(self, place: Place, feed: Feed, records: list[Message]) -> None:
        if to_do := feed.advance(records):
            jobs = feed.target.route.jobs(to_do)
            feed.mark(jobs)
            feed.target.downstream.offer(feed.partition, jobs)

    def _all_feeds(self) -> dict[Place, Feed]:
        return self.feeds | (self.retries.feeds if self.retries else {})

    async def _report_lost_offsets(self) -> None:
        """Kafka forgets a group that is stopped for long. Its retries show that it has run."""
        fresh = [
            (place, feed.target.route, Place(topic, place.partition))
            for place, feed in self.feeds.items()
            if feed.committed is None
            for topic in feed.target.route.retry_topics
        ]
        bounds = await self.consumer.bounds([retries for *_, retries in fresh]) if fresh else {}
        used = {place: route for place, route, retries in fresh if bounds.get(retries, (0, 0))[1]}
        for place, route in used.items():
            route.counts.resets["forgotten"] += 1
            log.error(
                "Kafka has no offset of the group %s for %s[%d], although it has run before: the "
                "offset has expired or was deleted. Records may be skipped or repeated",
                *(route.group, *place),
            )
