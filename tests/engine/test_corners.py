"""Ways in which topics that change, or differ in size, could stall a consumer."""

import os

import pytest

from guard import PermanentError, Retry, RetryLater
from tests.support import eventually

pytestmark = pytest.mark.apache


async def refuse(value: bytes):
    raise PermanentError


async def test_a_common_dlt_has_room_for_the_largest_of_its_sources(broker):
    large = f"{broker.topic}.large"
    await broker.create()
    await broker.create(large, settings={"max.message.bytes": "4000000"})
    await broker.produce([os.urandom(2_500_000)], topic=large)
    guard = broker.guard()
    guard.handler(broker.topic, large)(refuse)

    async with guard:
        await eventually(lambda: broker.metric("guard_dead_letters_total") == 1, 15)


async def test_a_common_dlt_made_for_small_records_takes_another_groups_usual_ones(broker):
    small = f"{broker.topic}.small"
    await broker.create(small, settings={"max.message.bytes": "1000"})
    await broker.create()
    await broker.produce([os.urandom(200_000)])
    first, second = broker.guard(f"{broker.group}-small"), broker.guard()
    first.handler(small)(refuse)
    second.handler(broker.topic)(refuse)

    async with first, second:
        await eventually(lambda: broker.metric("guard_dead_letters_total") == 1, 15)


async def test_deleting_the_retry_topic_lifts_its_backpressure(broker):
    await broker.create()
    await broker.produce(range(4))
    options = {"heartbeat_interval_ms": 200, "metadata_max_age_ms": 500}
    guard = broker.guard(retry=Retry(topics=["1h"]), max_retry_lag=4, consumer_options=options)

    @guard.handler(broker.topic)
    async def handle(value: int):
        raise RetryLater

    async with guard:
        await eventually(lambda: broker.metric("guard_paused", reason="retry_lag"))
        await broker.admin.delete_topics([broker.retry_topic()])
        await eventually(lambda: not broker.metric("guard_paused", reason="retry_lag"), 20)
