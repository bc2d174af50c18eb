"""What the readers of the main topics and of the retry topics have in common."""

import logging
from collections.abc import Callable, Mapping

from guard.runtime.clock import Clock, Wakeup
from guard.runtime.consume.buffers import Buffers
from guard.runtime.consume.feed import Feed, Target
from guard.runtime.ports import Consumer, Place, Start
from guard.wire.message import Message

log = logging.getLogger("guard")

BATCH = 500
"""Records in a poll. So few are finished before Python's garbage collector has cause to run."""
MEASURE_EVERY = 1.0


class Reader:
    """It polls whatever is paused, so that a member stays in its group. Room decides the rest."""

    renew: Callable[[Feed, Mapping[Place, Start]], None]

    def __init__(self, consumer: Consumer, buffers: Buffers, clock: Clock) -> None:
        self.consumer = consumer
        self.feeds: dict[Place, Feed] = {}
        self.targets: Mapping[str, Target] = {}
        self.in_group = False
        """It has its partitions."""
        self.closed = False
        self._buffers = buffers
        self._clock = clock
        self._assigned = Wakeup(clock)
        self._most_in_poll = BATCH

    def room(self, place: Place) -> int:
        raise NotImplementedError

    def _offer(self, place: Place, feed: Feed, records: list[Message]) -> None:
        raise NotImplementedError

    async def keep_fetching(self) -> None:
        while True:
            self._buffers.count(self, self.feeds.values())
            for place, records in (await self.consumer.poll(self.room, self._most_in_poll)).items():
                if feed := self.feeds.get(place):
                    feed.checkpoint.lineage = self.consumer.lineage(place)
                    self._offer(place, feed, records)

    def rejoin(self) -> None:
        self.consumer.rejoin()

    async def measure(self) -> None:
        feeds = self.feeds.copy()
        ends = await self.consumer.ends(list(feeds))
        for place, feed in feeds.items():
            feed.measure(ends.get(place))
            feed.stored_size = self.consumer.stored_size(place)

    def catch_up(self) -> None:
        """Transaction markers and aborted records move a position without a delivery."""
        for place, feed in self.feeds.items():
            feed.log.position = max(feed.log.position, self.consumer.position(place))
            feed.checkpoint.lineage = self.consumer.lineage(place)

    # What the consumer tells it.

    async def assigned(self, starts: Mapping[Place, Start]) -> None:
        """Only a member of a group hears this, and the next."""

    async def revoked(self) -> None: ...

    def expired(self, place: Place, oldest: int) -> None:
        if (feed := self.feeds.get(place)) and (position := feed.log.position) < oldest:
            feed.log.position = oldest
            self._report_expired(place, feed, oldest - position, oldest)

    def truncated(self, place: Place, end: int) -> None:
        if feed := self.feeds.get(place):
            log.error(
                "Kafka has lost the records of %s[%d] from offset %d on, which had been read: "
                "going on with those that take their place",
                *(*place, end),
            )
            feed.target.route.counts.resets["truncated"] += 1
            self.renew(feed, {place: feed.checkpoint.cut_at(end)})

    def restarted(self, place: Place, oldest: int) -> None:
        if feed := self.feeds.get(place):
            log.error(
                "%s[%d] is no longer what was read up to offset %d: reading it from its start",
                *(*place, feed.log.position),
            )
            feed.target.route.counts.resets["replaced"] += 1
            self.renew(feed, {place: Start(oldest, None)})

    @staticmethod
    def _report_expired(place: Place, feed: Feed, count: int, oldest: int) -> None:
        feed.target.route.counts.expired += count
        log.error(
            "Retention deleted %s[%d] up to offset %d before it was read: %d are lost",
            *(*place, oldest - 1, count),
        )
