"""Checks that the topics a route needs exist, and creates them if it may."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from guard.api import values
from guard.api.errors import StartupError
from guard.api.options import DAY
from guard.kafka import clients
from guard.runtime.ports import Needs, Retention

log = logging.getLogger("guard")

ASK_TIMEOUT = 10.0
DEFAULT_LARGEST = 1_048_588
"""Kafka's default `max.message.bytes`."""
HEADROOM = 64 * 1024
"""More than the guard's headers, the reason and the stack trace take."""
DEAD_LETTER_RETENTION = 30 * DAY
RETRY_RETENTION = 14 * DAY

_LARGEST = "max.message.bytes"
_IN_SYNC, _UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"
_NOT_ALLOWED = (40, 42, 44)
"""INVALID_CONFIG, INVALID_REQUEST and POLICY_VIOLATION, with which managed brokers set limits."""
_SET_ON_TOPIC = 1
"""Of the sources of a setting's value."""


@dataclass(frozen=True)
class Source:
    """What the guard's topics take after."""

    partitions: int
    replicas: int
    largest: int = DEFAULT_LARGEST
    durability: Mapping[str, str] = field(default_factory=dict)
    """Those of its own settings that keep acknowledged records safe."""
    in_sync: int = 1


def retry_settings(largest: int, wait: float = 0) -> dict[str, str]:
    return _settings(RETRY_RETENTION + wait, largest + HEADROOM)


def dead_letter_settings(largest: int) -> dict[str, str]:
    # base64 makes a value a third larger, and an envelope holds the key twice. The floor is for
    # the other groups that share the topic.
    return _settings(DEAD_LETTER_RETENTION, 2 * max(largest, DEFAULT_LARGEST) + HEADROOM)


def _settings(retention: float, largest: int) -> dict[str, str]:
    return {
        "cleanup.policy": "delete",
        "retention.ms": str(round(retention * 1000)),
        "retention.bytes": "-1",
        _LARGEST: str(min(largest, 2**31 - 1)),
    }


class _Made(NamedTuple):
    replicas: int
    wanted: Mapping[str, str]
    granted: Mapping[str, str]


class Admin:
    """The few admin calls that the guard makes. Each raises `StartupError` when it fails."""

    def __init__(self, cluster: clients.Cluster) -> None:
        self._cluster = cluster
        self.client = cluster.client(AIOKafkaAdminClient)
        self._created: dict[str, _Made] = {}
        self._warned: set[str] = set()

    async def start(self) -> None:
        await self._cluster.start(self.client)

    async def stop(self) -> None:
        await clients.close(self.client.close())

    async def names(self) -> set[str]:
        """Asking for a topic by name could make the broker create it."""
        return set(await self._ask(self.client.list_topics))

    async def sizes(self) -> dict[str, int]:
        """Each topic's number of partitions."""
        described = await self._ask(self.client.describe_topics)
        return {each["topic"]: len(each["partitions"]) for each in described}

    async def source(self, topic: str) -> Source:
        (described,) = await self._ask(lambda: self.client.describe_topics([topic]))
        partitions = described["partitions"]
        found = await self._settings(topic)
        settings = {name: value for name, (value, _) in found.items()}
        replicas = min((len(partition["replicas"]) for partition in partitions), default=1)
        in_sync = min(replicas, int(settings.get(_IN_SYNC, 1)))
        safe = {_UNCLEAN: "false"} if found.get(_UNCLEAN) == ("false", True) else {}
        if in_sync > 1 and found[_IN_SYNC][1]:
            safe[_IN_SYNC] = str(in_sync)
        return Source(
            partitions=max(1, len(partitions)),
            replicas=replicas,
            largest=int(settings.get(_LARGEST, DEFAULT_LARGEST)),
            durability=safe,
            in_sync=in_sync,
        )

    async def settings(self, topic: str) -> dict[str, str]:
        """Empty where the ACLs or the broker do not allow the question."""
        return {name: value for name, (value, _) in (await self._settings(topic)).items()}

    async def retentions(self, topics: Collection[str]) -> dict[str, Retention]:
        resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
        found = {}
        for response in await self._ask(lambda: self.client.describe_configs(resources)):
            for code, _, _, topic, entries in response.resources:
                if not code:
                    found[topic] = _retention({name: value for name, value, *_ in entries if value})
        return found

    async def check(self, topic: str, needs: Needs, source: Source) -> None:
        """Of a retry topic or a DLT, whoever has made it. It says each thing once."""
        found = await self._settings(topic)
        if "compact" in found.get("cleanup.policy", ("", True))[0]:
            raise StartupError(
                f"the topic {topic} is compacted, which would delete failed records that share a "
                "key: set its cleanup.policy to delete"
            )
        for warning in _warnings(topic, found, needs, source):
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)

    async def _settings(self, topic: str) -> dict[str, tuple[str, bool]]:
        """Each value, and whether it was chosen for this topic."""
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        try:
            (response,) = await self._ask(lambda: self.client.describe_configs([resource]))
        except StartupError as error:
            # After a mere fault, topics would be made for good with less than their source has.
            if isinstance(error.__cause__, errors.IncompatibleBrokerVersion):
                return {}
            raise
        # Before version 2, aiokafka cannot tell.
        return {
            name: (value, response.API_VERSION < 2 or origin == _SET_ON_TOPIC)
            for name, value, _, origin, *_ in response.resources[0][4]
            if value is not None
        }

    async def create(self, topic: str, like: Source, settings: Mapping[str, str]) -> bool:
        """False if someone else, or the broker by itself, was quicker."""
        wanted = granted = {**like.durability, **settings}

        async def ask(settings: Mapping[str, str], validate_only: bool = False) -> Any:
            new = NewTopic(topic, like.partitions, like.replicas, topic_configs=dict(settings))
            try:
                response = await self._ask(
                    lambda: self.client.create_topics([new], validate_only=validate_only)
                )
            except AttributeError:  # What aiokafka raises for a cluster that has no controller.
                return (errors.NotControllerError.errno,)
            return response.topic_errors[0][1:]

        async def allows(settings: Mapping[str, str]) -> bool:
            return (await ask(settings, validate_only=True))[0] not in _NOT_ALLOWED

        code, *detail = await ask(wanted)
        if code in _NOT_ALLOWED and (allowed := await _most(wanted, like.largest, allows)):
            code, *detail = await ask(granted := allowed)
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            raise StartupError(
                f"cannot create the topic {topic} ({errors.for_code(code).__name__}: "
                f"{''.join(filter(None, detail))}): create what `guard topics` lists, "
                "and pass create_topics=False"
            )
        await self.appears(topic, seconds=5)
        if not code:
            self._created[topic] = _Made(like.replicas, wanted, granted)
            log.info("Created the topic %s", topic)
        return not code

    async def grow(self, topic: str, partitions: int) -> int:
        """Adds partitions if the broker allows it. Returns how many the topic has then."""
        wanted = {topic: NewPartitions(partitions)}
        try:
            await self._ask(lambda: self.client.create_partitions(wanted))
        except (StartupError, AttributeError):
            # Another replica may have been quicker.
            return (await self.sizes()).get(topic, 0)
        log.info("The topic %s now has %d partitions, as its source has", topic, partitions)
        await self.appears(topic, seconds=5, partitions=partitions)
        return partitions

    async def appears(self, topic: str, seconds: int, partitions: int = 0) -> bool:
        """Brokers learn of a new topic a moment after the controller has answered its maker."""
        for _ in range(10 * seconds):
            if (await self.sizes()).get(topic, -1) >= partitions:
                return True
            await asyncio.sleep(0.1)
        return False

    async def strengthen(self, topic: str, like: Source, settings: Mapping[str, str]) -> bool:
        """Fits a DLT that this run has made to one more source, unless someone has changed it."""
        if (made := self._created.get(topic)) is None:
            return False
        wanted = {**like.durability, **made.wanted}
        wanted[_LARGEST] = max(wanted[_LARGEST], settings[_LARGEST], key=int)
        if _IN_SYNC in like.durability and made.replicas > 1:
            wanted[_IN_SYNC] = str(min(made.replicas, max(like.in_sync, int(wanted[_IN_SYNC]))))
        if made.replicas == 1:
            wanted.pop(_IN_SYNC, None)
        if (
            wanted == made.wanted
            or not made.granted.items() <= (await self.settings(topic)).items()
        ):
            return False

        async def applies(settings: Mapping[str, str]) -> bool:
            resource = ConfigResource(ConfigResourceType.TOPIC, topic, dict(settings))
            (response,) = await self._ask(lambda: self.client.alter_configs([resource]))
            return not response.resources[0][0]

        granted = await _most(wanted, int(made.granted[_LARGEST]), applies)
        self._created[topic] = made._replace(wanted=wanted, granted=granted or made.granted)
        return granted is not None

    async def _ask(self, call: Callable[[], Awaitable[Any]], tries: int = 5) -> Any:
        """aiokafka asks a broker at random, and that one may be down."""
        try:
            async with asyncio.timeout(ASK_TIMEOUT):
                return await call()
        except (errors.KafkaError, OSError) as error:
            if tries > 1 and getattr(error, "retriable", False):
                await asyncio.sleep(0.1)
                return await self._ask(call, tries - 1)
            servers = ",".join(self._cluster.servers)
            raise StartupError(
                f"the broker at {servers} does not answer ({type(error).__name__})"
            ) from error


def _retention(settings: Mapping[str, str]) -> Retention:
    if "delete" not in settings.get("cleanup.policy", ""):
        return Retention()
    time, size = (int(settings.get(name, -1)) for name in ("retention.ms", "retention.bytes"))
    return Retention(time / 1000 if time >= 0 else None, size if size >= 0 else None)


async def prepare(admin: Admin, needs: Needs, create: bool, existing: dict[str, int]) -> None:
    """Adds what it finds or creates to `existing`."""
    if needs.topic not in existing and not await admin.appears(needs.topic, seconds=2):
        raise StartupError(
            f"the topic {needs.topic} does not exist, or this user may not describe it: "
            f"create it, or correct the name{values.suggestion(needs.topic, existing)}"
        )
    source = await admin.source(needs.topic)
    existing[needs.topic] = source.partitions
    retry = retry_settings(source.largest, needs.longest_wait)
    needed = dict.fromkeys(needs.retry_topics, retry)
    needed[needs.dead_letter_topic] = dead_letter_settings(source.largest)
    for topic, settings in needed.items():
        if topic in existing:
            if await admin.strengthen(topic, source, settings):
                continue  # A broker may still tell its old settings.
        elif create:
            made = await admin.create(topic, source, settings)
            existing[topic] = source.partitions if made else (await admin.sizes()).get(topic, 0)
        else:
            raise StartupError(
                f"the topic {topic} does not exist and create_topics is False: "
                "create it (`guard topics` lists all that are needed)"
            )
        await admin.check(topic, needs, source)
    for topic in needs.retry_topics if create else ():
        if existing[topic] < source.partitions:
            existing[topic] = await admin.grow(topic, source.partitions)


async def _most(
    wanted: dict[str, str], least: int, allows: Callable[[Mapping[str, str]], Awaitable[bool]]
) -> dict[str, str] | None:
    """The most that a managed broker allows. It is the last for which `allows` has said yes.

    Such a broker caps the size of records, and decides on durability by itself.
    """
    plain = {name: value for name, value in wanted.items() if name not in (_IN_SYNC, _UNCLEAN)}
    for settings in (wanted, plain):
        if await allows(settings):
            return settings
        if _LARGEST in settings and await allows(settings | {_LARGEST: str(least)}):
            refused = int(settings[_LARGEST])
            while (middle := (least + refused) // 2) > least:
                fits = await allows(settings | {_LARGEST: str(middle)})
                least, refused = (middle, refused) if fits else (least, middle)
            return settings | {_LARGEST: str(least)}
    return None


def _warnings(
    topic: str, settings: Mapping[str, tuple[str, bool]], needs: Needs, source: Source
) -> Iterator[str]:
    def number(name: str) -> tuple[int, bool]:
        value, chosen = settings.get(name, ("-1", True))
        return int(value), chosen

    needed = source.largest + HEADROOM
    if 0 <= number(_LARGEST)[0] < needed:
        yield (
            f"The largest records of {needs.topic} would not fit in {topic}: "
            f"raise its max.message.bytes to {needed}"
        )
    if 0 < number(_IN_SYNC)[0] < source.in_sync:
        yield (
            f"{topic} keeps records less safely than {needs.topic}: give it {source.replicas} "
            f"replicas and {_IN_SYNC}={source.in_sync}"
        )
    kept, chosen = number("retention.ms")
    if topic != needs.dead_letter_topic:
        if 0 <= kept <= needs.longest_wait * 1000:
            wanted = retry_settings(source.largest, needs.longest_wait)["retention.ms"]
            yield f"{topic} may delete records before they are due: set retention.ms={wanted}"
    elif not chosen and 0 <= kept < DEAD_LETTER_RETENTION * 1000:
        yield (
            f"{topic} has the broker's default retention.ms, and deletes dead letters after "
            f"{kept / 1000 / DAY:.3g} days: set one on the topic, such as "
            f"{DEAD_LETTER_RETENTION * 1000:.0f} for {DEAD_LETTER_RETENTION / DAY:g} days"
        )
    size, chosen = number("retention.bytes")
    if not chosen and size >= 0:
        yield (
            f"{topic} has the broker's default retention.bytes, and deletes failed records past "
            f"{size} bytes in a partition: set one on the topic, such as -1"
        )
