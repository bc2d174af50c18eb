"""An aiokafka `getmany` loop that commits each batch."""

import asyncio

from aiokafka import AIOKafkaConsumer

from benchmarks.compare.contenders import Work


async def main(work: Work) -> None:
    spec = work.spec
    handle = getattr(work, spec["work"])
    async with AIOKafkaConsumer(
        spec["topic"],
        bootstrap_servers=spec["kafka"],
        group_id=spec["group"],
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    ) as consumer:
        while True:
            batches = await consumer.getmany(timeout_ms=1000)
            for records in batches.values():
                for record in records:
                    await handle(record.value)
            if batches:
                await consumer.commit()


asyncio.run(main(Work()))
