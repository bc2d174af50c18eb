"""An offset counts only in the log that it was read from."""

import asyncio
import struct
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from guard.kafka.cursor import Change, Cursor
from guard.runtime.clock import sleep
from guard.testing import simulate
from guard.testing.memory.broker import MemoryConsumer
from guard.testing.servers import ApacheKafka
from guard.wire.handover import Address, Handover, Lineage, read, write
from tests.commits.support import FIRST, TOPIC, guarded, successes
from tests.support import QUICK_GROUP, Broker, eventually

LATEST = QUICK_GROUP | {"auto_offset_reset": "latest"}
WAS = Lineage("cluster", "topic", 3)


def collecting(broker, seen, **options):
    guard = broker.guard(**options)

    @guard.handler(broker.topic)
    async def handle(value: int):
        seen.append(value)

    return guard


def resets(broker, reason):
    return broker.metric("guard_offset_resets_total", reason=reason)


def errors(caplog):
    return [r.getMessage() for r in caplog.records if (r.name, r.levelname) == ("guard", "ERROR")]


@pytest.mark.parametrize(
    ("was", "now", "end", "cut", "change", "position"),
    [
        (WAS, WAS._replace(epoch=5), 150, 120, None, 100),
        (WAS, WAS._replace(epoch=5), 150, 95, Change.TRUNCATED, 95),
        (WAS, WAS._replace(epoch=5), 150, 105, Change.TRUNCATED, 100),
        (WAS, WAS, 95, -1, Change.TRUNCATED, 95),
        (WAS, WAS._replace(topic="new"), 150, 150, Change.RESTARTED, 10),
        (WAS, Lineage("mirror", "new", 9), 150, 0, None, 100),
        (Lineage(), WAS, 150, -1, None, 100),
        (Lineage(), WAS, 95, -1, Change.RESTARTED, 10),
        (Lineage(epoch=3), Lineage(), 150, 95, Change.RESTARTED, 10),
    ],
)
def test_where_reading_goes_on(was, now, end, cut, change, position):
    cursor = Cursor(100, was, reach=110)
    assert (cursor.compare(now, 10, end, cut), cursor.position) == (change, position)
    assert cursor.lineage[:2] == now[:2] and cursor.compare(now, 10, end, end) is None


def test_a_commit_names_its_log_as_long_as_that_fits():
    here, handover = Address("shop", "orders", 0), Handover(7, crashes=1, lineage=WAS)
    assert read(write(handover, here, 100), here, 7) == handover
    assert read(write(handover, here, 40), here, 7) == Handover(7, crashes=1)


async def test_after_a_cut_only_what_was_unfinished_or_is_new_runs():
    waits = True

    async def handle(value: int):
        if value == 2 and waits:
            await sim.sleep("1h")

    async with simulate(guarded(handle, ordering="none", timeout="1d"), partitions=1) as sim:
        for value in range(10):
            sim.send(TOPIC, value)
        await sim.run("5s")
        waits = False
        del sim._cluster.logs[FIRST][6:]
        sim._replicas[0].engine._session.truncated(FIRST, 6)
        for value in range(10, 16):
            sim.send(TOPIC, value)
        await sim.run("5s")

    assert successes(sim) == dict.fromkeys(range(16), 1)


@pytest.mark.apache
async def test_a_topic_that_is_made_again_during_the_drain_is_read_whole(broker, caplog):
    await broker.create()
    await broker.produce([-1] * 101)
    guard, seen, calls, remade = broker.guard(consumer_options={}), [], [], asyncio.Event()

    @guard.handler(broker.topic)
    async def handle(value: int):
        calls.append(value)
        if len(calls) == 101:
            await remade.wait()

    async def gone():
        return broker.topic not in await broker.admin.list_topics()

    async with guard:
        await eventually(lambda: len(calls) == 101)
        guard.stop()
        await broker.admin.delete_topics([broker.topic])
        await eventually(gone)
        await broker.create()
        await broker.produce(range(300))
        remade.set()
    assert await broker.committed() == {0: 101}

    async with collecting(broker, seen):
        await eventually(lambda: 299 in seen)
        assert seen == list(range(300)) and resets(broker, "replaced") == 1
    assert any("no longer what was read up to offset 101" in each for each in errors(caplog))


@pytest.mark.apache
async def test_a_latest_group_with_one_commit_of_another_client_reads_no_history(broker):
    await broker.create(partitions=4)
    await broker.produce([-1] * 100, partition=0)
    await broker.produce(range(-300, 0), partition=lambda n: 1 + n % 3)
    await broker.produce([0], partition=0)
    options = {"bootstrap_servers": broker.bootstrap, "enable_auto_commit": False}
    async with AIOKafkaConsumer(broker.topic, group_id=broker.group, **options) as other:
        await other.commit({TopicPartition(broker.topic, 0): 100})
    seen = []

    async with collecting(broker, seen, consumer_options=LATEST):
        await broker.produce(range(1, 5), partition=lambda n: n % 4)
        await eventually(lambda: set(seen) >= set(range(5)))
        assert sorted(seen) == list(range(5)) and not resets(broker, "forgotten")


@pytest.mark.apache
@pytest.mark.parametrize("reset", ["earliest", "latest"])
async def test_a_group_whose_offsets_are_gone_says_so(broker, caplog, reset):
    await broker.create()
    await broker.create(broker.retry_topic())
    await broker.produce([1])
    await broker.produce([b"1"], broker.retry_topic())

    async with collecting(broker, [], consumer_options=QUICK_GROUP | {"auto_offset_reset": reset}):
        assert resets(broker, "forgotten") == 1
    async with collecting(broker, []):
        assert resets(broker, "forgotten") == 1

    said = errors(caplog)[-1]
    assert f"no offset of the group {broker.group} for {broker.topic}[0]" in said
    assert len(errors(caplog)) == 1 + (reset == "latest")


@pytest.mark.apache
async def test_what_latest_skips_is_told_although_the_group_has_left_no_trace(broker, caplog):
    await broker.create(partitions=2)
    await broker.produce([1], partition=0)

    for _ in range(2):
        async with collecting(broker, [], consumer_options=LATEST):
            assert (resets(broker, "skipped"), resets(broker, "forgotten")) == (1, 0)

    (said,) = errors(caplog)
    assert f"{broker.topic}[0], and" in said and "offsets have expired" in said


async def test_a_shutdown_does_not_wait_for_ever_for_its_commit(monkeypatch):
    async def handle(value: int): ...

    async def never(self, commits):
        await sleep(self._clock, 1e6)

    async with simulate(guarded(handle), partitions=1) as sim:
        await sim.run("1s")
        monkeypatch.setattr(MemoryConsumer, "commit", never)
        engine = sim._replicas[0].engine
        sim.stop_replica(0)
        await sim.run("11s")
        assert engine.ended.is_set and not engine.crash


def lose_last_batches(server, topic, count):
    """As a replica that had not copied them yet, and now leads."""
    server.kill()
    folder = Path(server._brokers[0]._command[-1]).with_suffix(".data")
    (segment,) = (folder / f"{topic}-0").glob("*.log")
    data, starts = segment.read_bytes(), [0]
    while starts[-1] < len(data):
        starts.append(starts[-1] + 12 + struct.unpack_from(">i", data, starts[-1] + 8)[0])
    segment.write_bytes(data[: starts[-1 - count]])
    server.restart()


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("when", ["running", "stopped", "nothing is lost"])
async def test_a_truncated_log_is_read_on_from_the_cut(name, caplog, when):
    seen, lost = [], 0 if when == "nothing is lost" else 5

    with ApacheKafka() as server:
        async with Broker(server.bootstrap, name) as broker:
            await broker.create()
            await broker.produce(range(300))
            for value in range(300, 305):
                await broker.produce([value])
            guard = collecting(broker, seen)
            async with guard:
                await eventually(lambda: len(seen) == 305)
                if when != "stopped":
                    await asyncio.to_thread(lose_last_batches, server, broker.topic, lost)
                    await eventually(lambda: not lost or resets(broker, "truncated"))
                    await broker.produce(range(305, 313))
                    await eventually(lambda: 312 in seen)
                    assert resets(broker, "truncated") == bool(lost)
            if when == "stopped":
                await asyncio.to_thread(lose_last_batches, server, broker.topic, lost)
                await broker.produce(range(305, 313))
                async with collecting(broker, seen):
                    await eventually(lambda: 312 in seen)
                    assert resets(broker, "truncated") == 1

    assert seen == list(range(313))
    assert sum("from offset 300 on" in each for each in errors(caplog)) == bool(lost)
