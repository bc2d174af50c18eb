"""kstreams on its default, aiokafka's auto-commit, which is its faster mode."""

import asyncio

from kstreams import ConsumerRecord, create_engine
from kstreams.backends.kafka import Kafka

from benchmarks.compare.contenders import Order, Work

work = Work()
engine = create_engine(backend=Kafka(bootstrap_servers=[work.spec["kafka"]]))


@engine.stream(work.spec["topic"], group_id=work.spec["group"], auto_offset_reset="earliest")
async def handle(record: ConsumerRecord) -> None:
    await work.model(Order.model_validate_json(record.value))


async def main() -> None:
    await engine.start()
    await asyncio.Event().wait()


asyncio.run(main())
