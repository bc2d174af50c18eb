"""FastStream with its log line for each record turned off."""

import asyncio

from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker

from benchmarks.compare.contenders import Order, Work

work = Work()
broker = KafkaBroker(work.spec["kafka"], logger=None)


@broker.subscriber(
    work.spec["topic"],
    group_id=work.spec["group"],
    auto_offset_reset="earliest",
    ack_policy=AckPolicy[work.spec["ack"]],
)
async def handle(order: Order) -> None:
    await work.model(order)


asyncio.run(FastStream(broker, logger=None).run())
