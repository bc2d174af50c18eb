"""What tests on real servers share: a plain view of the broker, and waiting for a condition."""

import asyncio
import inspect
import json
import time

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from prometheus_client import CollectorRegistry

from guard import Breaker, DeadLetters, Guard
from guard.kafka.clients import Cluster
from guard.kafka.publisher import Publisher
from guard.wire.message import Outgoing

QUICK_BREAKER = Breaker(cooldown=0.2, max_cooldown=0.5)
QUICK_GROUP = {"heartbeat_interval_ms": 200, "rebalance_timeout_ms": 6000}


async def eventually(condition, timeout=60):
    """Returns the condition's first true value. It may be sync or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"never true: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.05)


class Broker:
    """Sets topics up and looks at them. `topic`, `group` and `dlt` are this test's own names."""

    def __init__(self, bootstrap, name):
        self.bootstrap = bootstrap
        self.topic, self.group, self.dlt = f"{name}.in", name, f"{name}.dlt"
        self.registry = CollectorRegistry()

    async def __aenter__(self):
        self.admin = AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)
        await self.admin.start()
        self._publisher = Publisher(Cluster([self.bootstrap]), {"compression_type": None})
        await self._publisher.start()
        return self

    async def __aexit__(self, *_):
        await self._publisher.stop()
        await self.admin.close()

    def retry_topic(self, tier=1):
        return f"retry.{self.group}.{tier}.{self.topic}"

    def guard(self, group=None, **options):
        """A guard with this test's DLT and registry, that probes and rebalances quickly."""
        defaults = {
            "dead_letters": DeadLetters(self.dlt),
            "registry": self.registry,
            "breaker": QUICK_BREAKER,
            "consumer_options": QUICK_GROUP,
        }
        return Guard(group or self.group, kafka=self.bootstrap, **defaults | options)

    def metric(self, name, **labels):
        """The sum of the series with these labels, or None if there is none."""
        found = [
            sample.value
            for family in self.registry.collect()
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(found) if found else None

    async def create(self, topic=None, partitions=1, settings=None, replicas=1):
        topic = topic or self.topic
        new = NewTopic(topic, partitions, replicas, topic_configs=settings or {})
        assert (await self.admin.create_topics([new])).topic_errors[0][1] == 0

        async def has_leaders():
            (found,) = await self.admin.describe_topics([topic])
            return found["partitions"] and all(p["leader"] >= 0 for p in found["partitions"])

        await eventually(has_leaders)

    async def produce(self, values, topic=None, key=None, headers=(), partition=None):
        """Values other than bytes and None go as JSON. `key` and `partition` may be functions."""
        sent = []
        for value in values:
            data = (
                value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
            )
            record = Outgoing(
                topic or self.topic,
                key(value) if callable(key) else key,
                data,
                headers,
                partition(value) if callable(partition) else partition,
            )
            sent.append(await self._publisher.send(record))
        return await asyncio.gather(*sent)

    async def read(self, topic):
        """All that the topic holds now; nothing if it does not exist."""
        if topic not in await self.admin.list_topics():
            return []
        (found,) = await self.admin.describe_topics([topic])
        partitions = [TopicPartition(topic, p["partition"]) for p in found["partitions"]]
        consumer = AIOKafkaConsumer(
            bootstrap_servers=self.bootstrap, auto_offset_reset="earliest", fetch_max_wait_ms=20
        )
        await consumer.start()
        try:
            consumer.assign(partitions)
            ends, records = await consumer.end_offsets(partitions), []
            while any([await consumer.position(tp) < end for tp, end in ends.items()]):
                for batch in (await consumer.getmany(timeout_ms=100)).values():
                    records += batch
            return sorted(records, key=lambda record: (record.partition, record.offset))
        finally:
            await consumer.stop()

    async def wait_for(self, topic, count, timeout=60):
        """The topic's records, once there are at least `count`."""

        async def enough():
            records = await self.read(topic)
            return len(records) >= count and records

        return await eventually(enough, timeout)

    async def committed(self, topic=None, group=None):
        """The group's offsets on a topic, by partition."""
        offsets = await self.admin.list_consumer_group_offsets(group or self.group)
        return {
            tp.partition: entry.offset
            for tp, entry in offsets.items()
            if tp.topic == (topic or self.topic) and entry.offset >= 0
        }
