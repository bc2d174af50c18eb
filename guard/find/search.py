"""Follows a key's records: through their topic, the retry topics, the replicas and the DLT.

It looks in the order in which a record moves, so one that moves meanwhile is seen further on.
"""

import math
import re
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from dataclasses import dataclass

from aiokafka import TopicPartition
from pydantic import BaseModel

from guard.api import names, values
from guard.api.errors import ConfigError
from guard.deadletters import filters, text
from guard.deadletters.connection import Connection
from guard.deadletters.ledger import Ledger
from guard.deadletters.letter import Letter, time_text
from guard.deadletters.parse import parse
from guard.deadletters.reader import Progress
from guard.find import group as groups
from guard.find.scan import Scan
from guard.find.whereabouts import Trace, Whereabouts, coordinates, locate
from guard.fleet.operator import FleetStatus, Operator, RedisAway
from guard.policy.cluster.questions import Position, Question
from guard.wire import headers
from guard.wire.message import Message

SINCE = "1d"
MOST_READ = 200_000
MOST_LISTED = 20
OLDEST = 5
"""Of the unfinished records, so many are listed besides: the later ones wait for them."""
LONGEST_VALUE = 500

Traces = dict[tuple[Position, int], Trace]
"""With the timestamp, since a topic that is made again uses its offsets again."""

_PLACE = re.compile(r"([\w.-]+)\s*(?:\[(\d{1,9})\]\s*@|:(\d{1,9}):)\s*(\d{1,18})", re.ASCII)


@dataclass(frozen=True)
class Sought:
    group: str
    typed: str
    """A key, or a place."""
    since: int
    dead_letter_topics: Callable[[Collection[str]], Iterable[str]]
    """Takes the source topics."""
    retry_template: str = names.RETRY_TEMPLATE
    known_topics: Collection[str] = ()
    only: Collection[str] = ()
    """Source topics."""
    most_read: int = MOST_READ
    most_listed: int = MOST_LISTED
    with_values: bool = False


class Findings(BaseModel):
    group: str
    records: list[Whereabouts]
    """Oldest first."""
    searched: str
    unknown: list[str]
    """What the search could not know."""


async def find(
    connection: Connection, operator: Operator | None, sought: Sought, progress: Progress
) -> Findings:
    scan = Scan(connection, await connection.admin.sizes(), sought.most_read, progress)
    return await _Search(scan, operator, sought).run()


class _Search:
    def __init__(self, scan: Scan, operator: Operator | None, sought: Sought) -> None:
        self._scan, self._operator, self._sought = scan, operator, sought
        self._traces: Traces = {}
        self._unknown: list[str] = []
        self._keys: set[bytes] = set()
        self._place: Position | None = None
        self._positions: dict[tuple[str, int], int] = {}
        self._dlts: set[str] = set()
        self._unasked = "No Redis was given"

    async def run(self) -> Findings:
        sought, scan, fleets = self._sought, self._scan, await self._fleets()
        topics = {t for fleet in fleets for r in fleet.replicas.values() for t in r.topics}
        known, admin = topics.union(sought.known_topics), scan.connection.admin
        group = await groups.look_up(admin, sought.group, known, scan.sizes, sought.retry_template)
        if not group.sources:
            raise ConfigError(f"Kafka has no offsets of the group {sought.group}: check its name")
        self._group, self._sources = group, set(map(self._source, sought.only)) or group.sources
        await self._read_topics()
        listed = self._choose()
        await self._ask(fleets, listed)
        self._dlts = self._dlts or set(sought.dead_letter_topics(self._sources))
        await self._read_letters(listed)
        whole_after = self._note_gaps()
        records = [
            locate(trace, group, self._positions, searched=trace.timestamp > whole_after)
            for trace in sorted(listed.values(), key=lambda each: (each.timestamp, each.origin))
        ]
        if unlisted := len(self._traces.keys() - listed.keys()):
            self._unknown.append(f"Other records of this key that are not listed: {unlisted:,}.")
        span = f"since {str(time_text(max(0, sought.since)))[:19]}Z, and unfinished ones"
        searched = (
            f"Searched {scan.read:,} records{'' if self._place else f' {span}'}: "
            f"{', '.join(sorted(self._sources))}, with retry topics, and "
            f"{', '.join(sorted(self._dlts))}."
        )
        return Findings(group=group.name, records=records, searched=searched, unknown=self._unknown)

    async def _fleets(self) -> list[FleetStatus]:
        if self._operator is None:
            return []
        try:
            fleets = await self._operator.status(self._sought.group)
        except RedisAway as error:
            self._unknown.append(f"{error}.")
            self._unasked = "Redis is away"
            return []
        self._unasked = "No replica reports to this Redis under this prefix"
        return [fleet for fleet in fleets if fleet.has_topics]

    def _source(self, topic: str) -> str:
        if topic not in (sources := self._group.sources):
            near = values.suggestion(topic, sources)
            raise ConfigError(f"the group {self._group.name} does not read {topic}{near}")
        return topic

    async def _read_topics(self) -> None:
        group, scan, since = self._group, self._scan, self._sought.since
        await self._understand(self._sought.typed)
        scan.keys = self._keys
        # A retry topic has its source's name in its own, whatever the template.
        topics = {t for t in group.sources if any(source in t for source in self._sources)}
        topics -= {self._place[0]} if self._place else set()
        retry_topics = [t for t, source in group.retry_topics.items() if source in self._sources]

        def recent_or_unfinished(tp: TopicPartition, recent: int) -> int:
            return recent if (offset := group.offset(tp)) is None else min(recent, offset)

        async for record in scan.records(topics, since, recent_or_unfinished):
            if self._may_match(record):
                self._see(record)
        async for record in scan.records(retry_topics, since, lambda tp, _: group.offset(tp) or 0):
            if self._may_match(record):
                self._see(record)

    async def _understand(self, typed: str) -> None:
        found, group = _PLACE.fullmatch(typed.strip()), self._group
        topics = {*group.sources, *group.retry_topics}
        if not found or (found[3] and found[1] not in topics):
            self._keys = filters.read_keys(typed) | filters.read_keys(typed.strip())
            return
        topic = found[1] if found[1] in topics else self._source(found[1])
        place = topic, int(found[2] or found[3]), int(found[4])
        if place[1] >= self._scan.sizes[topic]:
            raise ConfigError(f"the last partition of {topic} is {self._scan.sizes[topic] - 1}")
        self._place, self._sources = place, {topic}
        if (record := await self._scan.one(*place)) is None:
            self._unknown.append(f"Kafka holds no record at {coordinates(place)}.")
            return
        original = hop.original if (hop := self._hop_of(record)) else record
        self._place, self._sources = _position(original), {original.topic}
        self._keys = set() if record.key is None else {record.key}
        self._see(record)

    def _hop_of(self, record: Message) -> headers.Hop | None:
        """Applications pass headers on, so a source's record may have those of a retry too."""
        hop, group = headers.read_hop(record), self._group
        if record.topic in group.retry_topics:
            return hop
        moved = hop.original.topic != record.topic and hop.original.topic in record.topic
        return hop if moved and hop.group == group.name else None

    def _see(self, record: Message) -> None:
        hop, at = self._hop_of(record), _position(record)
        if hop is None:
            self._trace(record)
        elif hop.group in (None, self._group.name) and (trace := self._trace(hop.original)):
            trace.add_copy(at, hop, record.timestamp)

    def _trace(self, original: Message) -> Trace | None:
        origin = _position(original)
        if original.topic not in self._sources or self._place not in (None, origin):
            return None
        trace = self._traces.setdefault(
            (origin, original.timestamp), Trace(origin, original.timestamp)
        )
        if self._sought.with_values and trace.value is None:
            trace.value = text.preview(original.value, LONGEST_VALUE)
        return trace

    def _choose(self) -> Traces:
        def is_open(trace: Trace) -> bool:
            places = (trace.origin, *(copy[0] for copy in trace.copies))
            return not all(self._group.has_finished(*at) for at in places)

        found = sorted(self._traces.items(), key=lambda each: each[0][::-1])
        unfinished = [each for each in found if is_open(each[1])]
        return dict(unfinished[:OLDEST] + found[-self._sought.most_listed :])

    async def _ask(self, fleets: list[FleetStatus], listed: Traces) -> None:
        origins = {origin for origin, _ in listed} | ({self._place} if self._place else set())
        places = origins.union(copy[0] for trace in listed.values() for copy in trace.copies)
        keys, logs = set() if self._place else self._keys, {at[:2] for at in places}
        question = Question(id=secrets.token_hex(8), keys=keys, origins=origins, logs=logs)
        answered, silent = set[str](), set[str]()
        for fleet in fleets:
            try:
                answers = await self._operator.ask(fleet, question) if self._operator else {}
            except RedisAway:
                answers = {}
            answered, silent = answered.union(answers), silent | (fleet.replicas.keys() - answers)
            for replica, answer in answers.items():
                self._positions |= {(t, n): position for t, n, position in answer.positions}
                self._dlts.update(answer.dead_letter_topics)
                for seen in (each for each in answer.records if each.origin[0] in self._sources):
                    name = seen.origin, seen.timestamp
                    listed[name] = self._traces.setdefault(name, Trace(*name))
                    listed[name].sighting = replica, seen
        if silent:
            cause = f"No answer came from {', '.join(sorted(silent))}"
        elif not answered:
            cause = self._unasked if self._group.running else "No consumer of the group is running"
        else:
            return
        self._unknown.append(
            f"{cause}, so this is as of the group's commits. They do not show whether a record "
            "is in a call, what it waits for, or what its last error was."
        )

    async def _read_letters(self, listed: Traces) -> None:
        scan, sought = self._scan, self._sought
        times, room = [trace.timestamp for trace in listed.values()], sought.most_listed
        since = min(times) if self._place and times else min([sought.since, *times])
        for dlt in sorted(self._dlts & scan.sizes.keys()):
            traces = []
            async for letter in self._letters(dlt, since):
                name = _position(letter.original), letter.original.timestamp
                # Its record is older than the part of its topic that was read.
                is_news = name not in self._traces and letter.failed_at >= sought.since
                if (is_news or name in listed) and (trace := self._trace(letter.original)):
                    if is_news and room:
                        listed[name], room = trace, room - 1
                    if name in listed and letter.redrives >= (trace.letter or letter).redrives:
                        trace.letter = letter
                        traces.append(trace)
            if traces:
                await (ledger := Ledger(scan.connection, dlt)).catch_up()
                for trace in traces:
                    trace.redriven = bool(trace.letter and ledger.has(trace.letter))

    async def _letters(self, dlt: str, since: int) -> AsyncIterator[Letter]:
        async for record in self._scan.records([dlt], since):
            if self._may_match(record) and (letter := parse(record)).group == self._group.name:
                yield letter

    def _may_match(self, record: Message) -> bool:
        return not self._keys or record.key in self._keys

    def _note_gaps(self) -> float:
        """Returns the timestamp after which no copy or dead letter can have been missed."""
        scan, after = self._scan, -math.inf
        for topic in sorted({tp.topic for tp in scan.left_out}):
            gaps = {tp: gap for tp, gap in scan.left_out.items() if tp.topic == topic}
            count = sum(map(len, gaps.values()))
            self._unknown.append(
                f"The search is bounded, and left out {count:,} older records of {topic}."
            )
            if topic in self._dlts or topic in self._group.retry_topics:
                after = max(after, *(scan.whole_after.get(tp, math.inf) for tp in gaps))
        for topic in sorted(self._dlts - scan.sizes.keys()):
            self._unknown.append(f"The dead-letter topic {topic} does not exist: name the group's.")
            after = math.inf
        return after


def _position(record: Message) -> Position:
    return record.topic, record.partition, record.offset
