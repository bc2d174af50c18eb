"""Keeps lag true, for the metrics and for backpressure."""

import asyncio
import logging
from collections import Counter

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from guard.kafka import positions
from guard.kafka.downstream import Downstream
from guard.kafka.session import Session

log = logging.getLogger("guard")

MEASURE_EVERY = 1.0


async def keep_measuring(session: Session) -> None:
    await session.joined.wait()
    while True:
        try:
            await _measure(session)
        except (KafkaError, TimeoutError) as error:
            log.debug("Lag could not be measured: %s", type(error).__name__)
        await asyncio.sleep(MEASURE_EVERY)


async def _measure(session: Session) -> None:
    consumer, targets = session.consumer, session.targets
    # Backpressure needs the whole group's retry lag. Kafka has it, so it works without Redis.
    retry = [
        TopicPartition(topic, partition)
        for topic, target in targets.items()
        if target.tier
        for partition in consumer.partitions_for_topic(topic) or ()
    ]
    ends = await positions.ends(consumer, retry or session.feeds)
    for tp, feed in session.feeds.items():
        feed.end = ends.get(tp, feed.end)
    if any(target.tier for target in targets.values()):
        # With every retry topic deleted, the last lag would stop the main topics for ever.
        lags = await positions.group_lag(consumer, ends) if retry else Counter()
        totals: Counter[Downstream] = Counter()
        for topic, target in targets.items():
            totals[target.downstream] += lags[topic]
        for downstream, lag in totals.items():
            if lag != downstream.retry_lag:
                downstream.set_retry_lag(lag)
