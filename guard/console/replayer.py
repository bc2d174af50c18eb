"""Sends back what people have queued, and what is due for automatic replay.

The queue is in the database, so a replay that was asked for survives a restart.
"""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import Any

from guard.console import archive, changes, payloads
from guard.console.changes import Change
from guard.console.database import Database, Session
from guard.console.duties import Duty
from guard.console.settings import Settings
from guard.deadletters.connection import connect
from guard.deadletters.letter import Letter
from guard.deadletters.reader import BATCH_BYTES
from guard.deadletters.sender import Outcome, Sender
from guard.deadletters.targets import Refused, Way
from guard.fleet.operator import FleetStatus, Operator
from guard.tasks import Bell

_CANDIDATES = (
    "SELECT id, way, correction, dlt_topic, size FROM guard_letters "
    "JOIN guard_records ON letter = id WHERE {} "
    "ORDER BY origin_topic, origin_partition, origin_offset, id LIMIT :most"
)
_PASSING = "kind IN ('transient', 'not_ready')"


@dataclass(frozen=True)
class Batch:
    way: Way
    letters: dict[int, Letter] = field(default_factory=dict)
    uncorrectable: dict[int, str] = field(default_factory=dict)


class Replayer:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.bell = Bell()
        self._database = database
        self._settings = settings

    async def send_queued(self, duty: Duty) -> None:
        async with connect(self._settings.cluster) as connection:
            sender = Sender(connection, self._settings.retry_template, self._settings.replay_rate)
            while True:
                await sender.rest()
                batch = await asyncio.to_thread(self._take, "state = 'queued'", sender.batch)
                if batch:
                    await self._send(sender, batch, "console")
                duty.works()
                if not batch:
                    sender.targets.forget()  # Whoever asks next may have mended the cause.
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self.bell.wait(), 2)

    async def send_due(self, duty: Duty) -> None:
        """It never queues, since a letter could then leave after its breaker had opened."""
        settings = self._settings
        async with (
            connect(settings.cluster) as connection,
            Operator(settings.redis, settings.redis_prefix) as operator,
        ):
            sender = Sender(connection, settings.retry_template, settings.replay_rate)
            while True:
                for group, topic in await asyncio.to_thread(self._waiting):
                    while await self._send_some_due(sender, operator, group, topic):
                        duty.works()
                duty.works()
                await asyncio.sleep(min(30, max(0.5, (settings.auto_replay or 0) / 10)))

    async def _send_some_due(
        self, sender: Sender, operator: Operator, group: str, topic: str
    ) -> bool:
        await sender.rest()
        if not (batch := await asyncio.to_thread(self._due, group, topic, sender.batch)):
            return False
        if not is_healthy(await operator.status(group), topic):
            return False
        with contextlib.suppress(Refused):  # Sending will meet it again, and record it.
            await sender.targets.check(next(iter(batch.letters.values())), "retry")
        # That may have taken a while, in which a breaker could open or a person act.
        batch = await asyncio.to_thread(self._due, group, topic, sender.batch)
        if not (batch and is_healthy(await operator.status(group), topic)):
            return False
        await self._send(sender, batch, "automatic")
        return True

    def _waiting(self) -> list[Any]:
        with self._database.reading() as session:
            query = (
                "SELECT DISTINCT consumer_group, topic FROM guard_causes JOIN guard_tallies "
                f"ON cause = id WHERE {_PASSING} AND state = 'open' AND letters > 0"
            )
            return list(session.run(query))

    def _due(self, group: str, topic: str, most: int) -> Batch | None:
        return self._take(
            "state = 'open' AND trouble IS NULL AND failed_at <= :before AND redrives < :limit "
            "AND cause IN (SELECT id FROM guard_causes "
            f"WHERE consumer_group = :group AND topic = :topic AND {_PASSING})",
            most,
            before=changes.now() - round((self._settings.auto_replay or 0) * 1000),
            limit=self._settings.auto_replay_limit,
            group=group,
            topic=topic,
        )

    def _take(self, where: str, most: int, **given: object) -> Batch | None:
        """The first in the origin's order, as far as they go the same way and fit in memory."""
        with self._database.reading() as session:
            if not (rows := session.run(_CANDIDATES.format(where), most=most, **given).all()):
                return None
            first = rows[0]
            alike = list(
                takewhile(lambda r: (r.way, r.dlt_topic) == (first.way, first.dlt_topic), rows)
            )
            before = accumulate((row.size for row in alike), initial=0)
            taken = [row for row, size in zip(alike, before, strict=False) if size < BATCH_BYTES]
            loaded = archive.load(session, [row.id for row in taken])
            batch = Batch(first.way or "retry")
            for row in taken:
                try:
                    batch.letters[row.id] = _corrected(session, row, loaded[row.id])
                except ValueError as error:
                    batch.uncorrectable[row.id] = str(error)
            return batch

    async def _send(self, sender: Sender, batch: Batch, actor: str) -> None:
        letters = list(batch.letters.values())
        outcome = await sender.send(letters, batch.way) if letters else Outcome()
        ids = {letter.id: id for id, letter in batch.letters.items()}
        results: dict[Change, list[int]] = defaultdict(list)
        for letter in outcome.sent:
            note = f"Sent to {sender.targets.topic(letter, batch.way)}"
            results[Change("replayed", actor, note)].append(ids[letter.id])
        for letter in outcome.already:
            note = "It had been sent back already, and was not sent again"
            results[Change("replayed", actor, note)].append(ids[letter.id])
        for letter, why in outcome.refused:
            results[Change("refused", actor, why)].append(ids[letter.id])
        for id, why in batch.uncorrectable.items():
            results[Change("refused", actor, why)].append(id)
        for change, changed in results.items():
            await asyncio.to_thread(changes.apply, self._database, change, changes.by_id(changed))


def is_healthy(fleet: list[FleetStatus], topic: str) -> bool:
    """Some replica handles the topic, and every one says that its breaker is closed."""
    replicas = [r for status in fleet for r in status.replicas.values() if topic in r.topics]
    return bool(replicas) and all(replica.breaker == "closed" for replica in replicas)


def _corrected(session: Session, row: Any, letter: Letter) -> Letter:
    if row.correction is None:
        return letter
    query = "SELECT new_value, old_part FROM guard_history WHERE letter = :id AND step = :step"
    new, old = session.run(query, id=row.id, step=row.correction).one()
    return letter.with_value(payloads.replaced(letter.original.value, old, new) if old else new)
