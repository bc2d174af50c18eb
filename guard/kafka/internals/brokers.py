"""Sends Kafka's own requests over a consumer's connections.

aiokafka's calls for these fail for all partitions if one does, wait behind a fetch on the same
connection, hide a commit's text, and can neither bound a fetch's memory nor see a truncated log.
"""

import sys
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from guard.kafka.internals import schemas
from guard.kafka.internals.clients import connections
from guard.kafka.internals.consumers import fetching_of
from guard.kafka.internals.membership import Member
from guard.kafka.internals.records import Records
from guard.runtime.ports import Commit, Place
from guard.wire.handover import Lineage

OLDEST, END = -2, -1

_FETCHES = max(ConnectionGroup) + 1
"""A connection of their own, since a broker answers in order, and holds or throttles fetches."""

Offsets = dict[Place, int | Exception]


class Answer(NamedTuple):
    """To a fetch, for one partition."""

    error: Exception | None
    high: int
    end: int
    """Before any open transaction, if those are hidden."""
    replica: int
    """The broker to ask instead, or -1."""
    records: Records


class Brokers:
    """Its requests raise `KafkaError` or `OSError` if they fail as a whole."""

    def __init__(self, consumer: Any) -> None:
        self.options = fetching_of(consumer)
        self._client = connections(consumer)

    def nodes(self) -> set[int]:
        return {each.nodeId for each in self._client.cluster.brokers()}

    def leader(self, place: Place) -> int | None:
        node: int | None = self._client.cluster.leader_for_partition(place)
        return None if node == -1 else node

    def refresh(self, topics: Iterable[str] = ()) -> Awaitable[object]:
        """Asks who leads these topics and the earlier ones, whether or not it is awaited."""
        for topic in topics:
            self._client.add_topic(topic)
        refreshed: Awaitable[object] = self._client.force_metadata_update()
        return refreshed

    async def fetch(
        self, node: int, wanted: Mapping[Place, tuple[int, int]], most: int
    ) -> tuple[dict[Place, Answer], float]:
        """Takes offsets and sizes. Also returns for how long a quota now shuts the client out."""
        options, answers = self.options, {}
        limits = options.wait_ms, options.least, min(most, options.most)
        request = FetchRequest(*limits, options.committed_only, _by_topic(wanted), options.rack)
        response = await self._send(node, request, _FETCHES)
        _check(response)
        version, nothing = response.API_VERSION, Records(Place("", -1), 0, b"", (), options)
        for topic, partitions in response.topics:
            for number, code, high, *rest, data in partitions:
                place = Place(topic, number)
                end = rest[0] if options.committed_only and rest[0] >= 0 else high
                replica = rest.pop() if version >= 11 else -1
                at, aborted = wanted[place][0], rest[-1] if version >= 4 else None
                records = Records(place, at, data, aborted or (), options) if data else nothing
                answers[place] = Answer(_error(code), high, end, replica, records)
        # Before version 8, the broker has held the answer back for that long.
        return answers, response.throttle_time_ms / 1000 if version >= 8 else 0.0

    async def offsets(
        self, node: int, places: Collection[Place], which: int, uncommitted: bool = False
    ) -> Offsets:
        hides = self.options.committed_only and not uncommitted
        request = OffsetRequest(-1, hides, _by_topic(dict.fromkeys(places, (which,))))
        return {
            Place(topic, number): _error(code) or offset
            for topic, answers in (await self._send(node, request)).topics
            for number, code, *_, offset in answers
        }

    async def epoch_ends(self, node: int, epochs: Mapping[Place, int]) -> Offsets:
        """Where the records of later leaders begin. -1 or nothing if the broker cannot say."""
        wanted = _by_topic({place: (-1, epoch) for place, epoch in epochs.items()})
        try:
            topics = (
                (await self._send(node, schemas.EpochEnds(-1, wanted))).topics if wanted else ()
            )
        except errors.IncompatibleBrokerVersion:
            return {}
        found: Offsets = {}
        for topic, answers in topics:
            for code, number, _, end in answers:
                # Some brokers keep this request from clients, which is no reason to stop reading.
                error = errors.for_code(code)
                found[Place(topic, number)] = error() if error.retriable else end
        return found

    async def lineages(
        self, node: int | None, topics: Collection[str]
    ) -> dict[Place, Lineage] | None:
        """Of these topics' partitions, as one broker or any sees them. None before Kafka 2.8."""
        node = self._client.get_random_node() if node is None else node
        request = schemas.Metadata([(schemas.NO_ID, t, 0) for t in topics], False, False, False, 0)
        try:
            response = await self._send(node, request)
        except errors.IncompatibleBrokerVersion:
            return None
        found, cluster = {}, _digest(response.cluster)
        for error, topic, id, _, partitions, *_ in response.topics:
            name = "" if id == schemas.NO_ID else _digest(id)
            for _, number, _, epoch, *_ in () if error else partitions:
                found[Place(topic, number)] = Lineage(cluster, name, epoch)
        return found

    async def coordinator(self, group: str) -> int:
        return int(await self._client.coordinator_lookup(CoordinationType.GROUP, group))

    async def commit(
        self, node: int, group: str, member: Member, commits: Mapping[Place, Commit]
    ) -> dict[Place, Exception | None]:
        request = OffsetCommitRequest(group, *member, -1, _by_topic(commits))
        response = await self._send(node, request, ConnectionGroup.COORDINATION)
        return {Place(t, n): _error(code) for t, answers in response.topics for n, code in answers}

    async def committed(
        self, node: int, group: str, places: Collection[Place]
    ) -> dict[Place, Commit]:
        wanted = [(t, [n for (n,) in each]) for t, each in _by_topic(dict.fromkeys(places, ()))]
        response, found = await self._send(node, OffsetFetchRequest(group, wanted)), {}
        _check(response)
        for topic, answers in response.topics:
            for number, offset, text, code in answers:
                if code not in (0, errors.UnknownTopicOrPartitionError.errno):
                    raise errors.for_code(code)()
                if offset >= 0:
                    found[Place(topic, number)] = Commit(offset, text or "")
        return found

    async def _send(self, node: int, request: Any, group: int = ConnectionGroup.DEFAULT) -> Any:
        return await self._client.send(node, request, group=group)


async def fetch_leniently(consumer: Any, partition: Place, offset: int) -> list[Any]:
    """One fetch from `offset`, in which a header name that is not UTF-8 comes out escaped."""
    brokers = Brokers(consumer)
    if (leader := brokers.leader(partition)) is None:
        return []
    size = brokers.options.most_of_partition
    answers, _ = await brokers.fetch(leader, {partition: (offset, size)}, size)
    return [r for each in answers.values() for r in each.records.take(sys.maxsize, sys.maxsize)]


def _by_topic(fields: Mapping[Place, tuple[Any, ...]]) -> list[tuple[str, list[Any]]]:
    topics = defaultdict(list)
    for (topic, number), rest in fields.items():
        topics[topic].append((number, *rest))
    return list(topics.items())


def _error(code: int) -> Exception | None:
    return errors.for_code(code)() if code else None


def _check(response: Any) -> None:
    if error := _error(getattr(response, "error_code", 0)):
        raise error


def _digest(id: object) -> str:
    return f"{zlib.crc32(str(id).encode()):08x}"
