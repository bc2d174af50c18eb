"""Whatever commits are lost or too full, a key ends on its newest record."""

import random

import pytest

from guard import Retry, RetryLater
from guard.runtime.ports import Place
from guard.testing import simulate
from guard.testing.memory.broker import MemoryConsumer
from guard.wire import headers
from guard.wire.message import Message
from tests.commits.support import FIRST, TOPIC, dead, group_of, guarded
from tests.policy.simulation import running
from tests.policy.test_properties import Mix, check_commits, check_drained, seeds

RETRIES = Place("retry.shop.1.orders", 0)


def succeeded(sim):
    return [int(call.record.value) for call in sim.calls if call.result == "succeeded"]


def write_copy(sim, offset, key, *, due=0, generation=None):
    """Its value is its origin's offset."""
    original = Message(TOPIC, 0, offset, 1, key, b"%d" % offset, ())
    hop = headers.Hop(original, "shop", 2, round((sim._clock.wall() + due) * 1000), 0, generation)
    sim._cluster.append(headers.retry_record(RETRIES.topic, hop, 0))


class NewestFirst(list):
    """As a group's members, so that one who joins gets the first partition."""

    def append(self, member):
        self.insert(0, member)


@pytest.fixture
def unheard(monkeypatch):
    """The consumers whose commits are lost."""
    commit, consumers = MemoryConsumer.commit, set()

    async def commit_unless_unheard(consumer, commits):
        return () if consumer in consumers else await commit(consumer, commits)

    monkeypatch.setattr(MemoryConsumer, "commit", commit_unless_unheard)
    return consumers


@pytest.mark.parametrize("first_is_a_copy", [False, True])
async def test_two_owners_in_a_row_lose_their_last_commits(unheard, first_is_a_copy):
    async def handle(number: int):
        if number == 0 and first_is_a_copy and sim.now < 4:
            raise RetryLater
        if number == 1 and 10 <= sim.now < 20:
            await sim.sleep("1h")

    guard = guarded(handle, ordering="key", retry=Retry(topics=["5s"]), timeout="2h")
    async with simulate(guard) as sim:
        await sim.run(1)
        group = group_of(sim)
        if not first_is_a_copy:
            unheard.update(group.members)
        sim.send(TOPIC, 0, key="a")
        await sim.run(2)
        unheard.update(group.members)
        await sim.run(5)
        sim.send(TOPIC, 1, key="a")
        sim.send(TOPIC, 2, key="b")
        await sim.run(2)
        assert succeeded(sim) == [0, 1, 2]
        group.members = NewestFirst(group.members)
        second = sim.add_replica()
        await sim.run(1, until=lambda: succeeded(sim).count(0) == 2)
        sim.kill_replica(second)
        unheard.clear()
        await sim.drain()

    assert [number for number in succeeded(sim) if number < 2] == [
        0,
        1,
        0,
        *[0] * first_is_a_copy,
        1,
    ]


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("brief_owners", [0, 1])
async def test_a_late_copy_is_dropped_by_whoever_reads_it(how, brief_owners, monkeypatch):
    async def handle(number: int): ...

    async def hear_nothing(*_):
        await sim.sleep(0.1)
        return {}

    async with simulate(guarded(handle, retry=Retry(topics=["5s"]))) as sim:
        sim.stream(TOPIC, [0, 1], per_second=10, key=lambda _: "a")
        await sim.run(2)
        frozen = group_of(sim).generation - 1
        getattr(sim, f"{how}_replica")(0)
        await sim.run(50)
        write_copy(sim, 0, b"a", generation=frozen)
        write_copy(sim, 9, b"redriven")
        poll = MemoryConsumer.poll
        for _ in range(brief_owners):
            with monkeypatch.context() as patch:
                patch.setattr(
                    MemoryConsumer,
                    "poll",
                    lambda c, *a: (poll if c.topics else hear_nothing)(c, *a),
                )
                brief = sim.add_replica()
                await sim.run(2)
                sim.stop_replica(brief)
                await sim.run(2)
        sim.add_replica()
        await sim.run(10)

    assert succeeded(sim) == [0, 1, 9]


async def test_a_group_that_counts_its_generations_anew_drops_no_copy(unheard):
    async def handle(number: int): ...

    async with simulate(guarded(handle, retry=Retry(topics=["5s"]))) as sim:
        group = group_of(sim)
        group.generation = 100
        group.rebalance()
        await sim.run(2)
        sim.stop_replica(0)
        await sim.run(2)
        group.generation = 1
        write_copy(sim, 0, b"a", generation=1)
        sim.add_replica()
        await sim.run(10)

    assert succeeded(sim) == [0]


@pytest.mark.parametrize("seed", range(2))
async def test_a_full_text_lets_no_crash_repeat_a_retry_record_alone(seed, monkeypatch):
    monkeypatch.setattr(MemoryConsumer, "longest_metadata", 170)
    rng, keys = random.Random(seed), 200

    async def handle(number: int):
        if number < keys and sim.now < heals[number]:
            raise RetryLater

    heals = [rng.uniform(1, 60) for _ in range(keys)]
    guard = guarded(handle, ordering="key", retry=Retry(topics=["1h"]))
    async with simulate(guard, seed=seed) as sim:
        sim.stream(TOPIC, range(2 * keys), per_second=100, key=lambda n: str(n % keys))
        await sim.run(rng.uniform(20, 50))
        sim.kill_replica(0)
        sim.add_replica()
        await sim.drain(timeout="3h")

    last = {number % keys: number for number in succeeded(sim)}
    assert sorted(last.values()) == list(range(keys, 2 * keys))


async def test_a_key_waits_for_no_commit_that_its_own_records_hold_back(monkeypatch):
    monkeypatch.setattr(MemoryConsumer, "longest_metadata", 0)

    async def handle(number: int): ...

    async with simulate(guarded(handle, retry=Retry(topics=["5s"]))) as sim:
        write_copy(sim, 2, b"a", due=5)
        write_copy(sim, 1, b"a")  # As a redrive does.
        await sim.run(10)

    assert succeeded(sim) == [1, 2]


async def test_a_retry_record_runs_although_retention_took_the_rest_of_a_quiet_topic(monkeypatch):
    monkeypatch.setattr("guard.policy.partitions.records.MOST_AHEAD", 1)

    async def handle(number: int):
        await sim.sleep(3)

    async with simulate(guarded(handle, retry=Retry(topics=["5s"]))) as sim:
        sim.send(TOPIC, 0)
        await sim.run(1)
        for number in (1, 2):
            sim.send(TOPIC, number)
        await sim.run(1.2)
        write_copy(sim, 2, b"a")
        await sim.run(0.2)
        sim._cluster.logs[FIRST].clear()
        sim._cluster.first_offsets[TOPIC] = 3
        await sim.run(20)

    assert succeeded(sim) == [0, 2]


@pytest.mark.parametrize(
    "retry", [Retry(topics=["1m"] * 3, jitter=0), Retry(blocking=["1m"] * 3, jitter=0)]
)
async def test_rebalances_neither_keep_a_bad_record_from_the_dlt_nor_hurry_it(retry, monkeypatch):
    monkeypatch.setattr("guard.policy.partitions.records.MOST_AHEAD", 8)

    async def handle(number: int):
        if number == 0:
            raise RetryLater

    async with simulate(guarded(handle, retry=retry)) as sim:
        sim.stream(TOPIC, range(20), per_second=10, key=lambda _: "a")
        for _ in range(10):
            await sim.run(20)
            group_of(sim).rebalance()

    assert dead(sim) == [0]
    assert 170 < sim.dead_letters[0].at < 190
    assert succeeded(sim) == list(range(1, 20))


@seeds(0, 4, 30)
async def test_any_commits_may_be_lost(seed, unheard, monkeypatch):
    mix = Mix(seed, "handler", monkeypatch)
    rng = mix.rng
    async with running(mix.behave, replicas=2, **mix.options) as run:
        run.produce(mix.count, rate=rng.choice([2, 20]), key=mix.key.__getitem__)
        group = group_of(run.sim)
        for _ in range(15):
            await run.until(run.sim.now + rng.uniform(0, rng.choice([1, 8])))
            if rng.random() < 0.5:
                unheard.symmetric_difference_update([rng.choice(group.members)])
            else:
                rng.shuffle(group.members)
                group.rebalance()
            check_commits(run)
        unheard.clear()
        await mix.drained(run)

    check_drained(run, mix)
    assert mix.ordering == "none" or run.wrong_keys() == []
