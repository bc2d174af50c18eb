"""Reads the retry partitions that belong to the main consumer's, and joins no group.

Their positions are committed by the main consumer, with its own. The group `<group>-retry` gives
the start where there is no such commit, and mirrors them for tools that watch lag.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Protocol

from guard.policy.partitions.records import MOST_BYTES, Partition, RetryLog
from guard.runtime.clock import Clock, sleep
from guard.runtime.consume.buffers import Buffers
from guard.runtime.consume.checkpoint import REFRESH_EVERY
from guard.runtime.consume.feed import Feed, Target
from guard.runtime.consume.reader import MEASURE_EVERY, Reader
from guard.runtime.consume.retry_lag import measure_retry_lag
from guard.runtime.ports import Commit, Consumer, Place, Start
from guard.wire.message import Message

PASSING_THROUGH = 2**20
"""Bytes in a poll of a log that has no room. Only the records' keys are kept."""

Partitions = Callable[[], Awaitable[tuple[Mapping[str, Target], Mapping[str, int]] | None]]
"""Asks for the retry topics, and for all topics' numbers of partitions."""


class Main(Protocol):
    consumer: Consumer
    feeds: dict[Place, Feed]

    def adopt(self, feeds: Mapping[Place, Feed]) -> None: ...

    def renew(self, old: Feed, starts: Mapping[Place, Start]) -> None: ...


class RetryReader(Reader):
    def __init__(
        self, consumer: Consumer, buffers: Buffers, clock: Clock, main: Main, ask: Partitions
    ) -> None:
        super().__init__(consumer, buffers, clock)
        self.partitions: Mapping[str, int] = {}
        self._main, self.renew = main, main.renew
        self._ask = ask
        self._places: dict[RetryLog, Place] = {}
        self._starts: dict[Place, Start] = {}
        """For logs that begin again, in place of their commits."""
        self._mirrored: dict[Place, tuple[Commit, float]] = {}
        self._is_stale = False

    def follow_soon(self) -> None:
        """The main consumer has new partitions."""
        self._is_stale, self.in_group = True, False
        self._assigned.set()

    def rejoin(self) -> None:
        """Its logs begin again with their partitions."""
        self._main.consumer.rejoin()

    def know(self, targets: Mapping[str, Target], partitions: Mapping[str, int]) -> None:
        # Never fewer than before: a broker that has just started may not list them all.
        counts = {t: max(n, self.partitions.get(t, 0)) for t, n in partitions.items()}
        self.targets, self.partitions = {**self.targets, **targets}, {**self.partitions, **counts}

    async def keep_following(self) -> None:
        while True:
            if self._is_stale:
                self._is_stale = False
                if found := await self._ask():
                    self.know(*found)
                self._is_stale |= not found
            if not self._is_stale:
                await self._follow()
            await self._assigned.wait(self._clock.now() + MEASURE_EVERY, routine=self.in_group)

    async def keep_measuring(self) -> None:
        while True:
            await self.measure()
            await measure_retry_lag(self._main.consumer, self.targets, self.partitions, self.feeds)
            await self.mirror(self.feeds)
            for log in self._places:
                self.aim(log)
            await sleep(self._clock, MEASURE_EVERY, routine=True)

    def room(self, place: Place) -> int:
        if (feed := self.feeds.get(place)) is None:
            return 0
        return max(self._room(feed), PASSING_THROUGH)

    def aim(self, log: RetryLog, back: bool = True) -> None:
        """Goes back for the first record that is wanted, or else on from where the log was read."""
        if (place := self._places.get(log)) is None:
            return
        feed, at = self.feeds[place], self.consumer.position(place)
        # Only while half of its room is free, or each fetch would bring few records.
        if log.wanted and self._room(feed) < log.bytes:
            feed.target.downstream.scheduler.copies.make_room(log, self._clock.now())
        if back and log.wanted and self._room(feed) >= max(1, log.bytes):
            if at not in log.wanted:
                self.consumer.seek(place, next(iter(log.wanted)))
        elif at < log.position:
            self.consumer.seek(place, log.position)

    def catch_up(self) -> None:
        super().catch_up()
        for feed in self._main.feeds.values():
            self._begin_if_read(feed)

    def let_go(self) -> dict[Place, Feed]:
        feeds, self.feeds = self.feeds, {}
        self._starts.clear()
        self._assign()
        return feeds

    def forget(self, partition: Partition, starts: Mapping[Place, Start]) -> None:
        for place in [place for place, feed in self.feeds.items() if feed.partition is partition]:
            feed = self.feeds.pop(place)
            self._starts[place] = starts.get(place) or feed.checkpoint.cut_at(feed.log.position)
        self._assign()
        self.follow_soon()

    def expired(self, place: Place, oldest: int) -> None:
        if (feed := self.feeds.get(place)) and isinstance(feed.log, RetryLog):
            scheduler = feed.target.downstream.scheduler
            if count := scheduler.copies.lost(feed.log, oldest, self._clock.now()):
                self._report_expired(place, feed, count, oldest)
        super().expired(place, oldest)

    def _room(self, feed: Feed) -> int:
        return min(self._buffers.room(feed.log), MOST_BYTES - feed.log.bytes)

    def _offer(self, place: Place, feed: Feed, records: list[Message]) -> None:
        log, route, now = feed.log, feed.target.route, self._clock.now()
        copies = feed.target.downstream.scheduler.copies
        fence = feed.checkpoint.progress.inherited.fence
        assert isinstance(log, RetryLog)
        if again := [each for each in records if each.offset < log.position]:
            unfinished = [each for each in again if each.offset in log.unfinished]
            copies.read_again(log, route.read_copies(unfinished), self._room(feed), now)
        feed.mark(arrived := route.read_copies(feed.advance(records)))
        copies.arrived(log, arrived, fence, self._room(feed), now)
        self._begin_if_read(feed)
        # Taking turns, since records that move wait for their copies at the log's end.
        self.aim(log, back=not (again and log.partition.moving))

    def _begin_if_read(self, feed: Feed) -> None:
        partition = feed.partition
        waits = partition.inherited is not None and partition.has_its_logs and not partition.revoked
        if waits and all(log.position >= log.inherited_end for log in partition.retry_logs):
            feed.target.downstream.scheduler.copies.begin(partition, self._clock.now())
            self._main.consumer.seek(feed.main, partition.position)  # Which also wakes its poll.

    def _wanted(self) -> Iterator[tuple[Place, Target, Feed]]:
        """A retry topic may have more partitions than its source. Those go round."""
        for topic, target in self.targets.items():
            source = target.route.topic
            for number in range(self.partitions.get(topic, 0)):
                main = self._main.feeds.get(Place(source, number % self.partitions[source]))
                if main and Place(topic, number) not in self.feeds:
                    yield Place(topic, number), target, main

    async def _follow(self) -> None:
        """A partition gets all of its logs at once, or none."""
        mains, wanted = self._main.feeds.copy(), list(self._wanted())
        places, added = [place for place, *_ in wanted], {}
        bounds = await self.consumer.bounds([*places, *mains]) if places else {}
        ours = await self._main.consumer.committed(places) if places else {}
        unknown = [place for place in places if place not in (ours or ())]
        theirs = await self.consumer.committed(unknown) if unknown else {}
        lacking = {m for p, _, m in wanted if m.log.revoked or not {p, m.main} <= bounds.keys()}
        if ours is None or theirs is None:
            ours, theirs, lacking = {}, {}, {main for *_, main in wanted}
        for place, target, main in (each for each in wanted if each[2] not in lacking):
            (oldest, end), main.log.end = bounds[place], bounds[main.main][1]
            offset, text = ours.get(place) or theirs.get(place) or Commit(oldest)
            start = self._starts.pop(place, Start(offset, offset if place in ours else None, text))
            added[place] = Feed.of_retries(target, place, start, end, main.partition, self._clock)
        if added:
            self.feeds |= added
            self._main.adopt(added)
            self._assign()
        for feed in mains.values():
            feed.partition.has_its_logs |= feed not in lacking
            self._begin_if_read(feed)
        self.in_group = not (lacking or self._is_stale)

    def _assign(self) -> None:
        feeds = self.feeds
        self._places = {f.log: place for place, f in feeds.items() if isinstance(f.log, RetryLog)}
        lineages = {place: feed.checkpoint.lineage for place, feed in feeds.items()}
        self.consumer.assign({p: feed.log.position for p, feed in feeds.items()}, self, lineages)

    async def mirror(self, feeds: Mapping[Place, Feed]) -> None:
        """Anew each hour, since the offsets of a group without members expire one by one."""
        hour = self._clock.now() // REFRESH_EVERY
        stored = {place: feed.checkpoint.stored for place, feed in feeds.items()}
        if new := {p: c for p, c in stored.items() if c and (c, hour) != self._mirrored.get(p)}:
            self._mirrored |= {p: (new[p], hour) for p in await self.consumer.commit(new)}
