"""The Consumer port on aiokafka, which keeps the connections and the place in the group.

Its partitions stay paused there. The guard fetches and commits by itself.
"""

import asyncio
import inspect
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition, errors

from guard.api.errors import StartupError
from guard.kafka import positions
from guard.kafka.commits import Commits
from guard.kafka.cursor import Change, Cursor
from guard.kafka.fetcher import GATHER, Fetcher
from guard.kafka.internals import consumers, membership
from guard.kafka.internals.brokers import Brokers
from guard.kafka.internals.clients import bootstrap_again, disconnect
from guard.kafka.noise import log
from guard.kafka.obstacles import NothingThere, Obstacles, QuotaExceeded, described
from guard.kafka.starts import Starts
from guard.runtime.ports import Commit, Listener, Obstacle, Place, Room
from guard.wire import handover
from guard.wire.handover import Address, Lineage
from guard.wire.message import Message

REST = 0.5
"""After an error, before the next try."""
LONGEST_METADATA = 4096
"""Kafka's default for `offset.metadata.max.bytes`."""
METADATA_AGE = 10.0
"""New partitions are seen this late, where aiokafka would take five minutes."""
EMPTY_FOR = 10.0
LOOKS = 200
"""For how many partitions a second it asks whether they still are the same logs."""

_REFUSALS = (
    errors.GroupAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidSessionTimeoutError,
)
_NO_MEMBER = (
    errors.IllegalGenerationError,
    errors.RebalanceInProgressError,
    errors.UnknownMemberIdError,
)
_FENCED = errors.for_code(82)
"""Its name differs between aiokafka's versions."""
_NOWHERE = TopicPartition("", -1)
"""Polls without taking records. No partitions at all would mean every one."""


class KafkaConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    _listener: Listener

    def __init__(self, client: Any, group: str, setup: consumers.ConsumerSetup) -> None:
        self.drain_time = setup.rebalance_timeout / 2
        self.longest_metadata = LONGEST_METADATA
        self.generation = 0
        self._client = client
        self._group = group
        self._setup = setup
        self._brokers = Brokers(client)
        self._commits = Commits(self._brokers, group)
        self._ends = positions.Ends(self._brokers)
        self._fetcher = Fetcher(self._brokers, self._checked, self._fetch_failed)
        self._starts = Starts(client, self._brokers, self._commits, setup.reset)
        self._obstacles = Obstacles()
        self._topics: Collection[str] = ()
        """Empty unless it is to be a member."""
        self._member: membership.Member | None = None
        self._owned: frozenset[Place] = frozenset()
        self._unopened: frozenset[Place] | None = None
        """An assignment whose starting offsets have not been looked up yet."""
        self._starting, self._leaving = True, False
        self._static = membership.StaticCheck(client)
        self._last_ends: Mapping[Place, int] = {}
        self._looking: asyncio.Task[None] | None = None
        self._refresh_at = 0.0
        self._wait = 0.001
        consumers.set_offset_reset(client, "none")

    def close(self) -> None:
        self._fetcher.read({})
        self._ends.stop()
        if self._looking:
            self._looking.cancel()

    def subscribe(self, topics: Collection[str], listener: Listener) -> None:
        self._topics, self._listener = topics, listener
        self._stop_reading()
        membership.ignore_foreign_partitions(self._client)
        self._join()

    def assign(
        self,
        positions: Mapping[Place, int | None],
        listener: Listener,
        lineages: Mapping[Place, Lineage] | None = None,
    ) -> None:
        self._listener, self._member = listener, membership.Member()
        self._starting &= not positions
        known = lineages or {}
        self._fetcher.read(
            {
                place: Cursor(at or 0, known.get(place, Lineage()), at or 0, begun=at is not None)
                for place, at in positions.items()
            }
        )

    def look_for(self, existing: Collection[str]) -> None:
        """A topic that was deleted and made again would stand still for `metadata_max_age_ms`."""
        self._starts.exist(existing)
        if any(t in existing and not self._client.partitions_for_topic(t) for t in self._topics):
            self._brokers.refresh()

    async def poll(self, room: Room, most: int) -> Mapping[Place, list[Message]]:
        await asyncio.sleep(0)  # Prefetched records come without it, and heartbeats would starve.
        try:
            if self._topics:
                # It keeps the member in its group, raises its errors, and waits out a rebalance.
                await self._client.getmany(_NOWHERE)
            if self._unopened is not None:
                await self._open(self._unopened)
        except (errors.KafkaError, OSError) as error:
            await self._recover(error)
            return {}
        polled = self._fetcher.take(room, most)
        # A poll cannot see a buffer gain room, so it is short while records move.
        self._wait = 0.001 if polled else min(2 * self._wait, GATHER)
        if not polled:
            await self._fetcher.news.wait(time.monotonic() + self._wait)
        return polled

    def position(self, place: Place) -> int:
        cursor = self._fetcher.cursors.get(place)
        return cursor.position if cursor else 0

    def lineage(self, place: Place) -> Lineage:
        cursor = self._fetcher.cursors.get(place)
        return cursor.lineage if cursor else Lineage()

    def stored_size(self, place: Place) -> float:
        cursor = self._fetcher.cursors.get(place)
        return cursor.stored_size if cursor else 0

    def seek(self, place: Place, offset: int) -> None:
        if place in self._fetcher.cursors:
            self._fetcher.seek(place, offset)

    async def commit(self, commits: Mapping[Place, Commit]) -> Collection[Place]:
        if self._member is None:
            return ()
        own = {p: c for p, c in commits.items() if p in self._owned or p.topic not in self._topics}
        failed = await self._commits.store(own, self._member)
        too_long = []
        for place, error in failed.items():
            if isinstance(error, errors.OffsetMetadataTooLargeError):
                too_long.append(len(own[place].metadata))
            elif isinstance(error, errors.TopicAuthorizationFailedError):
                self._end_if_refused_at_the_start(error)
                self._failed(f"A commit on {place.topic}", place.topic, error)
            elif self._topics or not isinstance(error, _NO_MEMBER):
                self._failed("A commit", None, error)
        if too_long:
            self.longest_metadata = min(too_long) // 2
            log.warning(
                "The broker's offset.metadata.max.bytes is too low for a commit of %s: keeping to "
                "%d bytes, so a partition's next owner may repeat more records",
                *(self._group, self.longest_metadata),
            )
        return own.keys() - failed.keys()

    async def committed(self, places: Collection[Place]) -> Mapping[Place, Commit] | None:
        try:
            return await self._commits.read(places)
        except (errors.KafkaError, OSError) as error:
            self._end_if_refused_at_the_start(error)
            self._failed("Reading the commits", None, error)
            return None

    async def bounds(self, places: Collection[Place]) -> Mapping[Place, tuple[int, int]]:
        return await positions.bounds(self._brokers, places)

    async def ends(self, places: Collection[Place]) -> Mapping[Place, int]:
        if self._looking is None or self._looking.done():
            _ = self._looking and self._looking.result()
            self._looking = asyncio.create_task(self._look_around())
        known, cursors = {}, self._fetcher.cursors
        for place, end in (await self._ends.of(places)).items():
            if isinstance(end, Exception):
                self._obstacles.note(place, end)
                continue
            known[place] = end
            if (cursor := cursors.get(place)) and cursors is self._fetcher.cursors:
                if end < self._last_ends.get(place, 0):
                    self._fetcher.doubt(place)
                since = time.monotonic() - EMPTY_FOR
                empty = not cursor.records and cursor.moved_at < since < cursor.answered_at
                if empty and cursor.position < end:
                    self._obstacles.note(place, NothingThere())
        self._last_ends = {p: known.get(p, self._last_ends.get(p, 0)) for p in places}
        return known

    def held_back(self, place: Place) -> bool:
        cursor = self._fetcher.cursors.get(place)
        return cursor is not None and cursor.end <= cursor.position < cursor.high

    def obstacle(self, place: Place | None) -> Obstacle | None:
        noted = self._obstacles.of(place)
        if noted or not self._topics or membership.has_coordinator(self._client):
            return noted
        return described(errors.GroupCoordinatorNotAvailableError())

    def fetch_again(self, places: Collection[Place]) -> None:
        self._brokers.refresh()
        self._fetcher.forget()
        for place in self._fetcher.cursors.keys() & places:
            self._fetcher.seek(place, self.position(place))

    def rejoin(self) -> None:
        self._leaving = bool(self._topics)
        self._join()

    async def reconnect(self) -> None:
        self._fetcher.forget()
        disconnect(self._client)
        with suppress(errors.KafkaError, OSError):
            await bootstrap_again(self._client)
        self.rejoin()

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        self._stop_reading()
        await self._listener.revoked()
        self._member = None
        await self._tell_users_listener("on_partitions_revoked", revoked)
        if self._leaving:
            await membership.leave(self._client)

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        member = membership.member(self._client)
        self._client.pause(*assigned)
        await self._tell_users_listener("on_partitions_assigned", assigned)
        self._member, self.generation = member, member.generation
        self._owned = self._unopened = frozenset(map(Place._make, assigned))
        self._leaving, self._static.due = False, 0
        self._fetcher.news.set()

    def _join(self) -> None:
        if self._topics:
            self._client.subscribe(list(self._topics), listener=self)

    def _stop_reading(self) -> None:
        self._unopened = None
        self._fetcher.read({})

    async def _open(self, assigned: frozenset[Place]) -> None:
        starts, cursors = await self._starts.of(assigned), {}
        if assigned is not self._unopened:
            return
        self._unopened = None
        for place, start in starts.items():
            told = handover.read(start.metadata, Address(self._group, *place), start.position)
            cursors[place] = Cursor(start.position, told.lineage, max(told.offset, told.end))
            self._client.seek(TopicPartition(*place), start.position)
            if start.metadata == handover.UNREAD:
                starts[place] = start._replace(committed=None)
        self._fetcher.read(cursors)
        await self._listener.assigned(starts)
        self._starting = False

    async def _look_around(self) -> None:
        """For what no fetch shows: a partition may have no room, or a new log just as long."""
        cursors = self._fetcher.cursors
        if self._topics and time.monotonic() >= self._refresh_at:
            self._refresh_at = time.monotonic() + METADATA_AGE
            self._brokers.refresh()
        with suppress(errors.KafkaError, OSError):
            topics = {place.topic for place in cursors}
            found = (await self._brokers.lineages(None, topics) if topics else None) or {}
            for place, now in found.items() if cursors is self._fetcher.cursors else ():
                if (cursor := cursors.get(place)) is None or cursor.doubted:
                    continue
                if cursor.is_of_another_topic(now) or now.epoch > cursor.checked_epoch:
                    self._fetcher.doubt(place)
            if self._topics and self._member and await self._static.needs_rebalance():
                self.rejoin()
            await asyncio.sleep(len(found) // LOOKS)

    def _checked(self, place: Place, change: Change | None, cursor: Cursor) -> None:
        self._starts.saw(place.topic, cursor.lineage.topic)
        if change is Change.EXPIRED:
            self._listener.expired(place, cursor.position)
        elif change is Change.TRUNCATED:
            self._listener.truncated(place, cursor.reach)
        elif change is Change.RESTARTED:
            self._listener.restarted(place, cursor.position)

    async def _recover(self, error: Exception) -> None:
        if membership.is_broken(self._client):
            raise error
        if isinstance(error, _FENCED):
            raise StartupError(
                f"another member of {self._group} has this group_instance_id: give each its own"
            ) from error
        self._end_if_refused_at_the_start(error)
        if membership.has_lost_a_task(self._client):
            self._join()
        self._failed("Fetching", None, error)
        await asyncio.sleep(REST)

    def _end_if_refused_at_the_start(self, error: Exception) -> None:
        if isinstance(error, _REFUSALS) and self._starting:
            self._starting = False
            raise StartupError(
                f"Kafka refuses the group {self._group} ({type(error).__name__}): check the "
                "ACLs that `guard topics` lists, the assignor and the session timeout"
            ) from error

    def _fetch_failed(self, place: Place, error: Exception) -> None:
        # Neither is a failure: leaders move in every rolling restart.
        if isinstance(error, QuotaExceeded) or getattr(error, "invalid_metadata", False):
            self._obstacles.note(place, error)
        else:
            self._failed(f"Fetching {place.topic}", place, error)

    def _failed(self, what: str, subject: Place | str | None, error: Exception) -> None:
        why = self._obstacles.note(subject, error).text
        log.warning("%s for %s failed, and will be tried again (%s)", what, self._group, why)

    async def _tell_users_listener(self, event: str, places: Collection[TopicPartition]) -> None:
        if self._setup.listener is None:
            return
        try:
            result = getattr(self._setup.listener, event)(places)
            if inspect.isawaitable(result):
                await result
        except Exception as error:
            log.error("The rebalance listener's %s raised %s", event, type(error).__name__)
