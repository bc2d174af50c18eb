"""Brokers with limits, logins and delays of their own."""

import asyncio
import os
import re
import struct
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.abc import AbstractTokenProvider

from guard import PermanentError, Retry, RetryLater, StartupError
from guard.kafka import topics
from guard.kafka.clients import Cluster
from guard.kafka.internals.brokers import Brokers
from guard.testing.servers import ApacheKafka
from guard.wire.handover import Address, Handover, write
from tests.kafka import proxy as api
from tests.kafka.proxy import Proxy
from tests.support import QUICK_GROUP, Broker, eventually

pytestmark = pytest.mark.apache

OAUTH = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}


def behind(proxy, broker, **options):
    direct, broker.bootstrap = broker.bootstrap, proxy.bootstrap
    guard, broker.bootstrap = broker.guard(**options), direct
    return guard


async def refuse(value: bytes):
    raise PermanentError


async def settings(broker, topic):
    admin = topics.Admin(Cluster([broker.bootstrap]))
    await admin.start()
    try:
        return await admin.settings(topic)
    finally:
        await admin.stop()


async def test_a_capped_size_and_fixed_durability_give_the_most_that_is_allowed(broker, caplog):
    def spoilt(found):
        allowed = found[1].startswith(b"max") and int(found[2]) <= 8_388_608
        return found[0] if allowed else found[1] + b"x" * len(found[2])

    def as_msk_serverless(key, body):
        if key not in (api.CREATE_TOPICS, api.ALTER_CONFIGS):
            return body
        return re.sub(rb"(?s)((?:max.message.bytes|election.enable)..)(\d+|false)", spoilt, body)

    other = f"{broker.topic}2"
    large = {"max.message.bytes": str(4 * 2**20), "unclean.leader.election.enable": "false"}
    await broker.create(settings=large)
    await broker.create(other)

    async with Proxy(broker.bootstrap, as_msk_serverless) as proxy:
        for order in [broker.topic], [other, broker.topic]:
            broker.dlt += "2"
            guard = behind(proxy, broker)
            guard.handler(*order)(refuse)
            async with guard:
                assert (await settings(broker, broker.dlt))["max.message.bytes"] == "8388608"

    assert (await settings(broker, broker.retry_topic()))["max.message.bytes"] == "4259840"
    assert "would not fit" not in caplog.text


async def test_no_topic_is_made_while_its_sources_settings_go_unanswered(broker):
    def failing(key, body):
        return None if key == api.DESCRIBE_CONFIGS else body

    await broker.create()

    async with Proxy(broker.bootstrap, failing) as proxy:
        guard = behind(proxy, broker)
        guard.handler(broker.topic)(refuse)
        with pytest.raises(StartupError, match="does not answer"):
            async with guard:
                pass

    assert not {broker.dlt, broker.retry_topic()} & set(await broker.admin.list_topics())


async def test_a_log_that_its_leader_cannot_name_yet_is_not_taken_for_the_same(broker):
    name, asked, seen = bytes([len(broker.topic) + 1]) + broker.topic.encode(), [], []

    def just_started(key, body):
        """Only the request for a topic's id has 16 zeros before the name."""
        if key == api.METADATA and bytes(16) + name in body and len(asked) < 4:
            asked.append(body)
            return body.replace(name, name[:-1] + b"_")
        return body

    await broker.create()
    await broker.produce(range(5))
    options = {"bootstrap_servers": broker.bootstrap, "enable_auto_commit": False}
    async with AIOKafkaConsumer(broker.topic, group_id=broker.group, **options) as other:
        (now,) = (await Brokers(other).lineages(None, [broker.topic])).values()
        earlier = Handover(3, lineage=now._replace(topic="deleted"))
        text = write(earlier, Address(broker.group, broker.topic, 0), 4096)
        await other.commit({TopicPartition(broker.topic, 0): (3, text)})

    async with Proxy(broker.bootstrap, just_started) as proxy:
        guard = behind(proxy, broker, retry=Retry())

        @guard.handler(broker.topic)
        async def handle(value: int):
            seen.append(value)

        async with guard:
            await eventually(lambda: 4 in seen)

    assert asked and seen == list(range(5))


async def test_a_broker_that_closes_the_connection_on_a_large_request(broker):
    timeouts, closed = set(), []

    def as_event_hubs(key, body):
        if key == api.PRODUCE:
            timeouts.add(struct.unpack_from(">i", body, 4)[0])
        return body if len(body) <= 1_046_528 else closed.append(len(body))

    await broker.create(partitions=8)
    await broker.produce([os.urandom(200_000) for _ in range(16)], key=lambda value: value[:4])
    plain = {"compression.type": "none"}

    async with Proxy(broker.bootstrap, as_event_hubs) as proxy:
        guard = behind(proxy, broker, producer_options=plain | {"linger.ms": 50}, ordering="none")
        guard.handler(broker.topic)(refuse)
        async with guard:
            await broker.wait_for(broker.dlt, 16)
        assert min(timeouts) > 20_000 and not closed

        await broker.produce([large := os.urandom(900_000)])
        guard = behind(proxy, broker, producer_options=plain | {"request.timeout.ms": 1000})
        guard.handler(broker.topic)(refuse)
        async with guard:
            letters = await broker.wait_for(broker.dlt, 17)

    assert closed and large in [letter.value for letter in letters]


class Flaky(AbstractTokenProvider):
    def __init__(self):
        self.failures = 0

    async def token(self):
        if self.failures:
            self.failures -= 1
            raise RuntimeError("s3cret")
        return "token"


@pytest.mark.parametrize("consumer", ["the guard's", "the user's"])
async def test_a_token_provider_that_raises_is_a_lost_connection(broker, caplog, consumer):
    login, calls = OAUTH | {"sasl_oauth_token_provider": (provider := Flaky())}, Counter()
    await broker.create()

    async def handle(value: int):
        calls[value] += 1
        raise RetryLater if calls[value] == 1 else PermanentError

    async with Proxy(broker.bootstrap) as proxy, AsyncExitStack() as stack:
        guard = behind(proxy, broker, kafka_options=login, retry=Retry(topics=[0]))
        if consumer == "the guard's":
            guard.handler(broker.topic)(handle)
            await stack.enter_async_context(guard)
        else:
            options = {"bootstrap_servers": proxy.bootstrap, "enable_auto_commit": False, **login}
            own = AIOKafkaConsumer(broker.topic, group_id=broker.group, **options, **QUICK_GROUP)
            running = asyncio.create_task(guard.consume(own, handle))
            stack.push_async_callback(asyncio.wait, [running])
            stack.callback(guard.stop)
            await eventually(lambda: guard.ready)
        for value in 1, 2:
            await broker.produce([value])
            await broker.wait_for(broker.dlt, value)
            provider.failures = 12 * (value == 1)  # Enough for each client to meet one.
            proxy.disconnect()
        assert guard.alive

    assert "sasl_oauth_token_provider failed with RuntimeError" in caplog.text
    assert "s3cret" not in caplog.text


async def test_commits_that_are_answered_late_count_after_two_kills(broker):
    await broker.create()
    await broker.produce([1])
    text = write(Handover(0, crashes=2), Address(broker.group, broker.topic, 0), 4096)
    options = {"bootstrap_servers": broker.bootstrap, "enable_auto_commit": False}
    async with AIOKafkaConsumer(broker.topic, group_id=broker.group, **options) as other:
        await other.commit({TopicPartition(broker.topic, 0): (0, text)})

    async with Proxy(broker.bootstrap) as proxy:
        proxy.delay = lambda key: 3.5 * (key == api.COMMIT and not seen)
        guard, seen = behind(proxy, broker, retry=Retry()), []

        @guard.handler(broker.topic)
        async def handle(value: int):
            seen.append(value)

        async with guard:
            await eventually(lambda: seen)

    assert await broker.committed() == {0: 1}


async def watch(guard, broker, seconds):
    """Returns whether the lag was always known, and the stalls that were reported."""
    known, stalls = True, []
    for _ in range(seconds):
        await asyncio.sleep(1)
        status = guard.status().downstreams[broker.topic]
        known, stalls = known and status.lag_known, stalls + status.stalls
    return known, stalls


@pytest.mark.slow
async def test_lag_and_commits_hold_while_every_answer_takes_seven_seconds(broker):
    joins = []
    await broker.create()

    async with Proxy(broker.bootstrap, lambda key, body: joins.append(key) or body) as proxy:
        guard = behind(proxy, broker, consumer_options={}, retry=Retry())

        @guard.handler(broker.topic)
        async def handle(value: int): ...

        async with guard:
            await eventually(lambda: guard.status().downstreams[broker.topic].lag_known)
            joins.clear()
            proxy.delay = lambda key: 7
            await broker.produce(range(5))
            assert await watch(guard, broker, 60) == (True, [])
            assert await broker.committed() == {0: 5} and api.JOIN not in joins
            proxy.delay = lambda key: 0


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_copy_is_as_durable_as_its_original(name, caplog):
    safe = {"min.insync.replicas": "2", "unclean.leader.election.enable": "false"}

    with ApacheKafka(2, settings={"unclean.leader.election.enable": True}) as server:
        async with Broker(server.bootstrap.split(",")[0], name) as broker:
            await broker.create(lax := f"{broker.topic}2", replicas=2)
            await broker.create(replicas=2, settings=safe)
            await broker.create(broker.retry_topic(2), replicas=2)
            guard = broker.guard(retry=Retry(topics=[1, 2]))
            guard.handler(lax, broker.topic)(refuse)
            async with guard:
                for topic in broker.retry_topic(), broker.dlt:
                    assert safe.items() <= (await settings(broker, topic)).items()

    assert re.findall(r"(\S+) keeps records less safely", caplog.text) == [broker.retry_topic(2)]
