"""`guard find`, on Apache Kafka and Redis."""

import asyncio
import json
import time
from collections import Counter

import pytest

from guard import PermanentError, Record, Retry, RetryLater
from guard.api.errors import ConfigError
from guard.deadletters.connection import connect
from guard.find import search
from guard.find.group import Group
from guard.find.whereabouts import Trace, locate
from guard.fleet.operator import Operator
from guard.kafka.clients import Cluster
from tests.fleet.replicas import command, settled
from tests.support import eventually

pytestmark = pytest.mark.apache


class Orders:
    """Each value says how its record ends, and a key's last digit is its partition."""

    def __init__(self, broker, redis, **options):
        self.broker, self.redis, self.options = broker, redis, options
        self.calls, self.go_on, self.repaired = Counter(), asyncio.Event(), False

    def replica(self):
        options = {"retry": Retry(topics=["1h"]), "ordering": "key", "timeout": "10m"}
        guard = self.broker.guard(redis=self.redis, **options | self.options)
        guard.handler(self.broker.topic)(self.handle)
        return guard

    async def handle(self, record: Record[str]):
        self.calls[record.key] += 1
        if "hangs" in record.value:
            await self.go_on.wait()
        if "bad" in record.value and not self.repaired:
            raise PermanentError
        if "late" in record.value:
            raise RetryLater

    async def send(self, *records):
        for key, value in records:
            await self.broker.produce([value.encode()], key=key.encode(), partition=int(key[-1]))

    async def find(self, typed, redis=True, since=0, **given):
        given = {"dead_letter_topics": lambda _: [self.broker.dlt]} | given
        sought, self.progress = search.Sought(self.broker.group, typed, since, **given), []
        async with (
            connect(Cluster([self.broker.bootstrap])) as connection,
            Operator(self.redis) as operator,
        ):
            asked = operator if redis else None
            return await search.find(connection, asked, sought, lambda *p: self.progress.append(p))

    async def states(self, typed, **given):
        return [each.state for each in (await self.find(typed, **given)).records]

    async def until(self, typed, *states, **given):
        async def holds():
            found = await self.find(typed, **given)
            return tuple(each.state for each in found.records) == states and found.records

        return await eventually(holds)

    async def run(self, name, *words, code=0):
        servers = "--kafka", self.broker.bootstrap, "--topic", self.broker.dlt
        words = *name.split(), *words, "--group", self.broker.group, *servers
        result = await command(*words, redis=self.redis)
        assert result.returncode == code, result.stdout + result.stderr
        return result.stdout + result.stderr


async def test_each_state_on_two_replicas_then_without_redis_and_with_none(broker, redis_url):
    await broker.create(partitions=2)
    orders, topic = Orders(broker, redis_url), broker.topic
    async with orders.replica(), orders.replica():
        await eventually(lambda: settled(broker, 2))
        await orders.send(("a0", "fine"), ("a0", "bad"), ("a0", "late s3cret"), ("a0", "fine"))
        await orders.send(("b1", "hangs"), ("b1", "fine"), ("c1", "fine"))
        await broker.wait_for(broker.retry_topic(), 1)
        await eventually(lambda: orders.calls[b"c1"])

        _, dead, late, behind = await orders.until(
            "a0", "finished", "dead_letter", "waiting", "waiting"
        )
        assert dead.place.startswith(broker.dlt) and dead.error == "guard.PermanentError"
        assert (late.waits_for.why, late.attempt, late.error) == ("retry", 2, "guard.RetryLater")
        assert late.place == f"{broker.retry_topic()}[0]@0" and late.since < late.next_at
        assert (behind.waits_for.why, behind.waits_for.behind) == ("key", f"{topic}[0]@2")
        running, queued = await orders.until("b1", "running", "waiting")
        assert running.replica not in (None, late.replica)
        assert (queued.waits_for.why, queued.waits_for.behind) == ("key", f"{topic}[1]@0")
        assert await orders.states("c1") == ["finished"]

        text = await orders.run("find", " a0 ")
        assert f"It waits for {topic}[0]@2, which it may not pass" in text
        assert "on attempt 2" in text and "It runs next at" in text and "s3cret" not in text
        (one,) = json.loads(await orders.run("find", late.place, "--values", "--json"))["records"]
        assert (one["record"], one["value"]) == (late.record, "late s3cret")

        await orders.until("c1", "finished", redis=False)
        blind = await orders.find("b1", redis=False)
        assert [each.state for each in blind.records] == ["unfinished"] * 2
        assert blind.unknown[0].startswith("No Redis was given, so")
        assert "what it waits for" in blind.unknown[0]
        assert all("It has been read" in each.sentence(str) for each in blind.records)
        # Its retry is not due yet, so no replica need be asked.
        assert (await orders.find(late.record, redis=False)).records[0].state == "waiting"
        assert "No replica reports to this Redis" in await orders.run("find", "b1", "--prefix", "x")
        orders.go_on.set()
        await orders.send(("d0", "fine"))
        await orders.until("d0", "finished")

    await orders.send(("a0", "fine"))
    stopped = await orders.find("a0")
    states = [each.state for each in stopped.records]
    assert states == ["finished", "dead_letter", "waiting", "waiting", "unread"]
    assert 2800 < stopped.records[2].next_at.timestamp() - time.time() < 4400
    assert "No consumer of the group is running" in stopped.unknown[0]
    assert "does not show whether it has been tried" in stopped.records[4].sentence(str)
    # Unfinished records are found however old they are.
    assert await orders.states("a0", since=round(time.time() + 60) * 1000) == states[2:]
    assert await orders.states(f"{topic}:0:1") == ["dead_letter"]
    assert await orders.states("a0", retry_template="other.{topic}") == states
    assert await orders.states("c1", dead_letter_topics=lambda _: ["nowhere"]) == ["unknown"]
    assert "No record was found" in await orders.run("find", "A0", code=3)


@pytest.mark.parametrize(("running", "state"), [(True, "unfinished"), (False, "waiting")])
def test_a_retry_that_is_overdue_is_not_said_to_run_in_the_past(running, state):
    trace = Trace(("t", 0, 0), 1000, copies=[(("t.retry", 0, 0), 2, 2000, 3000)])
    found = locate(trace, Group("g", running, {}, {"t"}, {"t.retry": "t"}), {}, searched=True)

    assert (found.state, found.attempt, found.next_at) == (state, 2, None)
    assert ("could not be asked" in found.sentence(str)) == running


async def test_a_paused_backlog_is_searched_within_a_bound(broker, redis_url):
    await broker.create()
    orders = Orders(broker, redis_url)
    keys = {0: b"\xff0", 5: b"other", 5999: b"\xff0"}
    await broker.produce(range(6000), key=lambda number: keys.get(number, b"busy"))
    await command("pause", broker.group, "--reason", "x", "--force", redis=redis_url)
    async with orders.replica():
        first, _ = await orders.until("hex:ff30", "waiting", "unread", most_read=100)
        assert first.waits_for.why == "paused" and orders.progress[-1] == (100, 100)
        busy = await orders.find("busy", most_listed=3)

    offsets = [int(each.record.partition("@")[2]) for each in busy.records]
    assert offsets[:5] == [1, 2, 3, 4, 6] and offsets[-3:] == [5996, 5997, 5998]
    assert f"not listed: {5997 - len(offsets):,}." in busy.unknown[0]
    missed = await orders.find("other", most_read=100)
    assert not missed.records and "left out 5,900 older records" in missed.unknown[1]
    for typed, message in [
        (f"{broker.topic}x[0]@1", "did you mean"),
        (f"{broker.topic}[1]@1", "is 0"),
    ]:
        with pytest.raises(ConfigError, match=message):
            await orders.find(typed)


@pytest.mark.slow
async def test_a_letter_that_was_redriven_and_succeeded_is_finished(broker, redis_url, refusing):
    await broker.create()
    orders = Orders(broker, redis_url)
    async with orders.replica():
        await orders.send(("a0", "bad"))
        await orders.until("a0", "dead_letter")
        orders.repaired = True
        await orders.run("dlt redrive", "--yes")
        (record,) = await orders.until("a0", "finished")
        assert record.redriven and orders.calls[b"a0"] == 2

    orders.redis = f"redis://127.0.0.1:{refusing}"
    text = await orders.run("find", "a0")
    assert "It has been redriven." in text and "Redis does not serve" in text
