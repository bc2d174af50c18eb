"""Under a backlog, the guard finds how many calls the dependency serves best."""

import random

import pytest

from guard import ConfigError, Guard
from guard.api.failure import Kind
from tests.policy.servers import Refusing, Workers
from tests.policy.simulation import OK, THROTTLE, running

pytestmark = pytest.mark.usefixtures("slow_forms")
fleets = pytest.mark.parametrize("replicas", [1, pytest.param(8, marks=pytest.mark.slow)])


def group(replicas, calls=128, **options):
    """The whole group may have so many calls under way. A batch has one record, as a call does."""
    place = {"partitions": 8, "ordering": "key", "redis": True, "batch_size": 1}
    return place | {"replicas": replicas, "concurrency": calls // replicas} | options


def between(run, start, end):
    """The successes a second, the share of calls that failed, and the successes' mean latency."""
    calls = [call for call in run.summed_up().calls if start <= call.end < end]
    good = [call.end - call.start for call in calls if call.outcome == OK]
    return len(good) / (end - start), 1 - len(good) / len(calls), sum(good) / len(good)


@pytest.mark.parametrize("replicas", [1, 8])
async def test_calls_that_give_up_do_not_waste_the_server(replicas):
    server = Workers(8, gives_up=1)
    async with running(server, **group(replicas)) as run:
        await run.produce(10_000, rate=10**6).until(100)
        limit = run.status.call_limit

    served, wasted, _ = between(run, 0, 100)
    assert served >= 0.8 * server.capacity
    assert wasted < 0.1
    assert run.dead == []
    assert limit.cause and limit.limit < 40


@fleets
async def test_patient_calls_do_not_queue_at_the_server(replicas):
    server = Workers(8)
    async with running(server, **group(replicas)) as run:
        await run.produce(10_000, rate=10**6).until(90)

    served, _, latency = between(run, 50, 90)
    assert served >= 0.9 * server.capacity
    assert latency < 3 * server.takes


@fleets
@pytest.mark.parametrize("refusal", [Kind.TRANSIENT, Kind.UNEXPECTED, THROTTLE])
async def test_the_backlog_of_an_outage_drains_into_a_server_that_refuses(replicas, refusal):
    server = Refusing(refusal=refusal, down=(10, 40))
    async with running(server, **group(replicas, 16 * replicas)) as run:
        await run.produce(15 * 160, rate=15).until(160)
        usual = run.status.shares["transient"].usual, run.status.shares["unexpected"].usual

    assert len(run.finished) > 15 * 160 - 30
    assert run.dead == []
    assert max(usual) < 0.01


async def test_under_a_limit_one_unlisted_failure_makes_no_dead_letter_and_two_do():
    server, refusals = Workers(8, gives_up=1), {2500: 1, 2600: 99}

    def behave(id, now):
        refusals[id] = refusals.get(id, 0) - 1
        return Kind.UNEXPECTED if refusals[id] >= 0 else server(id, now)

    async with running(behave, **group(1)) as run:
        await run.produce(5000, rate=10**6).drain()

    assert run.dead == [2600]


@fleets
async def test_it_follows_a_capacity_that_quadruples(replicas):
    server = Workers(8, takes=0.5, gives_up=4)
    async with running(server, **group(replicas)) as run:
        await run.produce(20_000, rate=10**6).until(150)
        server.grow(24)
        await run.until(330)

    assert between(run, 300, 330)[0] >= 0.8 * server.capacity


def mixed(rng):
    return lambda id, now: (OK, rng.choice([0.02, 0.02, 0.02, 1.0]))


def slower(rng):
    return lambda id, now: (OK, 0.03 if now < 3 else 0.3)


def flaky(rng):
    return lambda id, now: (Kind.TRANSIENT if rng.random() < 0.3 else OK, 0.2)


def dead_shard(rng):
    return lambda id, now: (Kind.TRANSIENT if id % 10 == 0 else OK, 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("replicas", [1, 8])
@pytest.mark.parametrize("dependency", [mixed, slower, flaky, dead_shard])
@pytest.mark.timeout(900)
async def test_a_dependency_with_no_limit_is_not_starved(replicas, dependency):
    served = []
    for floor in (1, 32 // replicas):
        options = group(replicas, 32, min_concurrency=floor)
        async with running(dependency(random.Random(0)), **options) as run:
            await run.produce(50_000, rate=10**6).until(300)
        served.append(between(run, 0, 300)[0])

    assert served[0] >= 0.95 * served[1]


@fleets
async def test_another_client_of_the_same_server_does_not_starve_it(replicas):
    """The other keeps 16 calls under way, whatever happens."""
    server, ends = Workers(8), [0.0] * 16

    def behave(id, now):
        while min(ends) <= now:
            start = min(ends)
            ends[ends.index(start)] = start + server(None, start)[1]
        return server(id, now)

    async with running(behave, **group(replicas)) as run:
        await run.produce(10_000, rate=10**6).until(120)

    assert between(run, 60, 120)[0] >= 0.5 * server.capacity


async def test_the_limit_outlasts_a_pause_and_a_new_replica_starts_on_it():
    async with running(Workers(8), **group(1)) as run:
        await run.produce(10_000, rate=10**6).until(40)
        run.sim.set("paused", "yes")
        await run.until(100)
        run.sim.stop_replica(run.sim.add_replica() - 1)
        run.sim.set("paused", "no")
        await run.until(103)

    assert between(run, 100, 103)[2] < 0.3


async def test_without_redis_a_replica_finds_the_limit_by_itself():
    async with running(Workers(8), **group(1, redis=False)) as run:
        await run.produce(6000, rate=10**6).until(60)

    assert between(run, 40, 60)[2] < 0.3


async def test_a_floor_at_the_ceiling_fixes_the_number():
    async with running(Workers(8), **group(1, 32, min_concurrency=32)) as run:
        await run.produce(3000, rate=10**6).until(30)
        assert run.status.call_limit.limit is None

    assert between(run, 10, 30)[2] == pytest.approx(0.4, abs=0.02)


async def test_it_says_when_the_ceiling_is_the_limit_and_is_silent_without_a_backlog():
    async with running(lambda id, now: (OK, 0.1), **group(1, 16)) as run:
        await run.produce(1600, rate=10**6).until(8)
        assert (run.status.call_limit.limit, run.status.call_limit.ceiling_binds) == (None, True)
        await run.produce(100).until(15)
        assert not run.status.call_limit.ceiling_binds


async def test_a_floor_above_the_ceiling_is_refused_by_both_names():
    async def handle(value: bytes): ...

    message = r"min_concurrency \(20\) is above concurrency \(16\)"
    with pytest.raises(ConfigError, match=message):
        Guard("g", kafka="unused").handler("t", min_concurrency=20)(handle)

    async with running(lambda id, now: OK, redis=True) as run:
        run.sim.set("min_concurrency", 20)
        await run.until(1)
        assert "min_concurrency (20) is above concurrency (16)" in run.status.invalid_settings[0]
        assert run.status.settings["min_concurrency"].value == 1
