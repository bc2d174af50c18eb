"""Fetches the records of a consumer's partitions, within a bound on memory.

Each broker has one request under way. Polls drive it: nothing is asked for between them.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from aiokafka import errors

from guard.kafka.cursor import Change, Cursor
from guard.kafka.internals.brokers import END, OLDEST, Answer, Brokers
from guard.kafka.noise import log
from guard.kafka.obstacles import QuotaExceeded
from guard.runtime.clock import SystemClock, Wakeup
from guard.runtime.ports import QUOTA, Place, Room
from guard.wire.handover import Lineage
from guard.wire.message import Message

ALL_FETCHES = 16 * 2**20
"""Shared among the brokers and the partitions. A batch that is larger than a share still comes."""
SLACK = 16 * 2**20
"""For such batches, for decompressed ones, and for those of partitions that stand still."""
DEFAULT_FETCH = 2**20
"""aiokafka's `max_partition_fetch_bytes`. Any other value is the user's, and is kept."""
GATHER = 0.1
"""A broker's next fetch waits this long for its last to be used up. Else it would ask only for the
idle partitions, and the busy ones would wait while the broker holds it."""
STILL = 1.0
REST = 0.25
"""After an error, before the next try."""
REPLICA_FOR = 60.0
"""Then the leader is asked again which broker in the client's rack to read from."""

Cursors = dict[Place, Cursor]


class Fetcher:
    def __init__(
        self,
        brokers: Brokers,
        checked: Callable[[Place, Change | None, Cursor], None],
        failed: Callable[[Place, Exception], None],
    ) -> None:
        self.cursors: Cursors = {}
        """In the order of their turns."""
        self.news = Wakeup(SystemClock())
        self._brokers, self._checked, self._failed = brokers, checked, failed
        self._holding: Cursors = {}
        self._held = 0
        self._asking: dict[int, asyncio.Task[None]] = {}
        self._unused: dict[int, tuple[float, set[Place]]] = {}
        """Until when a broker's next fetch waits, and for whose records."""
        self._ask_at = 0.0
        self._share, self._budget = DEFAULT_FETCH, ALL_FETCHES

    def read(self, cursors: Mapping[Place, Cursor]) -> None:
        self.forget()
        self.cursors = dict(cursors)
        self._share, self._budget = self._brokers.options.most_of_partition, ALL_FETCHES
        if self._share == DEFAULT_FETCH:
            self._share = min(self._share, ALL_FETCHES // max(1, len(cursors)))
        self._budget = max(ALL_FETCHES, len(cursors) * self._share)

    def seek(self, place: Place, offset: int) -> None:
        self._drop(place)
        self.cursors[place] = self.cursors[place].moved_to(offset)
        self._hurry()

    def doubt(self, place: Place) -> None:
        self._drop(place)
        self.cursors[place].doubted = True
        self._hurry()

    def forget(self) -> None:
        """All that is fetched or asked for."""
        while self._asking:
            self._asking.popitem()[1].cancel()
        for place in list(self._holding):
            self._drop(place)
        self._hurry()

    def take(self, room: Room, most: int) -> dict[Place, list[Message]]:
        polled: dict[Place, Any] = {}
        now = time.monotonic()
        for place in list(self._holding):
            cursor = self._holding[place]
            if (size := room(place)) and (taken := self._take(place, cursor, most, size)):
                polled[place], cursor.moved_at = taken, now
                if not (most := most - len(taken)):
                    break
        if self._held > self._budget + SLACK:
            self._trim(room)
        if now >= self._ask_at:
            self._ask_at = now + GATHER
            self._ask(room, now)
        return polled

    def _take(self, place: Place, cursor: Cursor, most: int, room: int) -> list[Any]:
        records, taken = cursor.records, []
        assert records is not None
        try:
            taken = records.take(most, room)
        except errors.KafkaError as error:
            self._rest(place, cursor, error)
        cursor.position, cursor.batch = records.position, records.longest_batch
        cursor.reach = max(cursor.reach, cursor.position)
        cursor.sample(records.opened_bytes, records.opened_offsets)
        records.opened_bytes = records.opened_offsets = 0
        if records.epoch > cursor.lineage.epoch:
            cursor.lineage = cursor.lineage._replace(epoch=records.epoch)
        if records.ended:
            self._drop(place)
        else:
            self._held += (size := records.size) - cursor.held
            cursor.held = size
        return taken

    def _trim(self, room: Room) -> None:
        """Drops what partitions without room hold. They fetch it again once they have room."""
        holding = self._holding
        # The largest stays, or a batch that is over the bound alone would be read again and again.
        largest = max(holding.values(), key=lambda cursor: cursor.held)
        for place in sorted(holding, key=lambda place: holding[place].moved_at):
            over = self._held - largest.held > self._budget + SLACK
            if over and holding[place] is not largest and not room(place):
                self._drop(place)

    def _drop(self, place: Place) -> None:
        if cursor := self._holding.pop(place, None):
            self._held -= cursor.held
            cursor.records, cursor.held = None, 0
            for _, unused in self._unused.values():
                if place in unused:
                    unused.remove(place)
                    self._ask_at = self._ask_at if unused else 0.0

    def _hurry(self) -> None:
        self._ask_at = 0.0
        self.news.set()

    # Asking.

    def _ask(self, room: Room, now: float) -> None:
        for done in [node for node, task in self._asking.items() if task.done()]:
            self._asking.pop(done).result()
        waiting = {node for node, (until, unused) in self._unused.items() if unused and now < until}
        if self._brokers.nodes() <= waiting | self._asking.keys():
            return
        doubted, wanted = defaultdict[int, Cursors](dict), defaultdict[int, Cursors](dict)
        leaderless, ahead = set(), self._held < self._budget
        for place, cursor in self.cursors.items():
            if cursor.records or now < cursor.rests_until:
                continue
            if (leader := self._brokers.leader(place)) is None:
                leaderless.add(place.topic)
                cursor.rests_until = now + REST
            elif cursor.doubted:
                doubted[leader][place] = cursor
            elif ahead or room(place):
                wanted[cursor.replica if now < cursor.replica_until else leader][place] = cursor
        if leaderless:
            self._brokers.refresh(leaderless)
        for node in doubted.keys() - self._asking.keys():
            self._start(node, doubted[node], self._check(node, doubted[node]))
        moving = sum(each.held for each in self._holding.values() if now < each.moved_at + STILL)
        # In equal parts, also with the brokers that are being asked.
        most = (self._budget - moving) // max(1, len(wanted.keys() | self._asking.keys()))
        if most > 0 or len(self._holding) == 1:
            for node in wanted.keys() - self._asking.keys() - waiting:
                self._start(node, wanted[node], self._fetch(node, wanted[node], max(1, most)))

    def _start(self, node: int, cursors: Cursors, request: Coroutine[Any, Any, None]) -> None:
        async def ask() -> None:
            try:
                await request
            except (errors.KafkaError, OSError) as error:
                for place, cursor in self._current(cursors).items():
                    self._rest(place, cursor, error)

        def ended(_: object) -> None:
            request.close()  # It may have been cancelled before it began.
            self._hurry()

        self._asking[node] = task = asyncio.create_task(ask())
        task.add_done_callback(ended)

    def _current(self, cursors: Cursors) -> Cursors:
        return {place: each for place, each in cursors.items() if each is self.cursors.get(place)}

    def _rest(self, place: Place, cursor: Cursor, error: Exception) -> None:
        """Whatever has gone wrong, the log may be another one afterwards."""
        self.doubt(place)
        cursor.replica_until = 0.0
        if getattr(error, "invalid_metadata", False):
            self._brokers.refresh()
        if not isinstance(error, errors.OffsetOutOfRangeError):
            self._failed(place, error)
        cursor.rests_until = time.monotonic() + REST

    async def _fetch(self, node: int, cursors: Cursors, most: int) -> None:
        wanted, expected = {}, 0
        for place, cursor in cursors.items():
            wanted[place] = cursor.position, (size := max(self._share, cursor.batch))
            expected += size if cursor.position < cursor.end else 0
            if expected >= most:  # The others would cost CPU time, and get nothing.
                break
        answers, throttle = await self._brokers.fetch(node, wanted, most)
        now, current = time.monotonic(), self._current({place: cursors[place] for place in answers})
        spare = most - sum(answer.records.size for answer in answers.values())
        for place, cursor in current.items():
            if cursor.position == wanted[place][0] and not (cursor.doubted or cursor.records):
                self._receive(place, cursor, answers[place], now, spare)
        self._unused[node] = now + GATHER, current.keys() & self._holding.keys()
        if throttle:
            log.warning("Fetching is slow: %s", QUOTA.text)
            for place in cursors:
                self._failed(place, QuotaExceeded(throttle))
            self.news.set()
            await asyncio.sleep(throttle)

    def _receive(
        self, place: Place, cursor: Cursor, answer: Answer, now: float, spare: int
    ) -> None:
        records = answer.records
        if answer.error:
            return self._rest(place, cursor, answer.error)
        cursor.end, cursor.high, cursor.answered_at = answer.end, answer.high, now
        if answer.replica >= 0:
            cursor.replica, cursor.replica_until = answer.replica, now + REPLICA_FOR
        elif records.ended:
            # Only the first partition of a request gets a batch that is larger than its size.
            if cursor.position < cursor.end and (size := max(self._share, cursor.batch)) <= spare:
                cursor.batch = min(4 * size, self._budget)
            if cursor.position < cursor.end:
                return None  # It keeps its turn.
        elif records.first_epoch > max(cursor.lineage.epoch, cursor.checked_epoch) >= 0:
            cursor.doubted, cursor.checked_epoch = True, records.first_epoch
        else:
            cursor.records, cursor.held, cursor.moved_at = records, records.size, now
            self._holding[place] = cursor
            self._held += cursor.held
        self.cursors[place] = self.cursors.pop(place)
        return None

    async def _check(self, leader: int, cursors: Cursors) -> None:
        """The leader is asked for all of it, since another broker's metadata may be old."""
        brokers, unknown = self._brokers, errors.UnknownTopicOrPartitionError()
        epochs = {p: each.lineage.epoch for p, each in cursors.items() if each.lineage.epoch >= 0}
        # In this order, so that what happens meanwhile leads to another check.
        lineages = await brokers.lineages(leader, {place.topic for place in cursors})
        cuts, oldest, ends = await asyncio.gather(
            brokers.epoch_ends(leader, epochs),
            brokers.offsets(leader, cursors, OLDEST),
            brokers.offsets(leader, cursors, END, uncommitted=True),
        )
        for place, cursor in cursors.items():
            if cursor is not self.cursors.get(place):
                continue
            # It may have learnt of the log only after the first question, and it may be another.
            now = Lineage() if lineages is None else lineages.get(place, unknown)
            match oldest[place], ends[place], cuts.get(place, -1), now:
                case int(first), int(end), int(cut), Lineage():
                    seen = cursor.checked_epoch
                    change = cursor.compare(now, first, end, cut)
                    if change is not Change.RESTARTED:
                        cursor.checked_epoch = max(cursor.checked_epoch, seen)
                    self._checked(place, change, cursor)
                case found:
                    self._rest(place, cursor, next(e for e in found if isinstance(e, Exception)))
