"""The three ways to run `async def handle(order: Order)` under a guard, behind one signature."""

import asyncio
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer
from faststream import AckPolicy
from faststream.kafka import KafkaBroker
from pydantic import BaseModel

from guard.middleware.faststream import guarded
from tests.support import QUICK_GROUP, eventually


class Order(BaseModel):
    id: int


def own_consumer(broker, *topics, **options):
    defaults = {
        "group_id": broker.group,
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        **QUICK_GROUP,
    }
    return AIOKafkaConsumer(*topics, bootstrap_servers=broker.bootstrap, **defaults | options)


@asynccontextmanager
async def consuming(guard, consumer, handle, **options):
    running = asyncio.create_task(guard.consume(consumer, handle, **options))
    try:
        await eventually(lambda: guard.ready or running.done())
        if running.done():
            running.result()
        yield
    finally:
        await guard.stop()
        await running


def subscriber_of(stream, broker, *topics, **options):
    defaults = {
        "group_id": broker.group,
        "ack_policy": AckPolicy.MANUAL,
        "auto_offset_reset": "earliest",
        **QUICK_GROUP,
    }
    return stream.subscriber(*topics, **defaults | options)


@asynccontextmanager
async def streaming(stream):
    try:
        await stream.start()
        yield
    finally:
        await stream.stop()


def by_decorator(broker, guard, handle, **options):
    guard.handler(broker.topic, **options)(handle)
    return guard


def by_consume(broker, guard, handle, **options):
    return consuming(guard, own_consumer(broker, broker.topic), handle, **options)


def by_faststream(broker, guard, handle, **options):
    stream = KafkaBroker(broker.bootstrap, logger=None)
    guarded(guard, **options)(subscriber_of(stream, broker, broker.topic)(handle))
    return streaming(stream)


WAYS = {"decorator": by_decorator, "consume": by_consume, "faststream": by_faststream}
