"""A record that is bound for the DLT waits to see whether it was the first of an incident."""

import pytest

from guard import Retry
from guard.api.failure import Kind
from tests.policy.simulation import BLOCKING, OK, SKIP, bad_records, running, simulated

BUG = bad_records({5}, Kind.UNEXPECTED)


@pytest.mark.parametrize(
    ("count", "rate", "waits"),
    [(300, 50, 4), (100, 5, 10), (10, 50, 1)],
    ids=["for 200 first attempts", "for 10 s on a slow topic", "for 1 s on a quiet one"],
)
async def test_a_bad_record_waits(count, rate, waits):
    run = await simulated(BUG, count, rate=rate)

    assert run.dead == [5]
    assert waits <= run.waits([5])[0] < waits + 0.3
    assert run.waits(run.arrived.keys() - {5})[-1] < 0.1


@pytest.mark.parametrize(
    ("failure", "options"),
    [
        (Kind.PERMANENT, {}),
        (Kind.UNEXPECTED, {"breaker": {"patience": 0}}),
        (Kind.UNEXPECTED, {"retry": Retry(), "key": lambda id: id % 3}),
        (Kind.UNEXPECTED, {"retry": Retry(), "ordering": "strict", "partitions": 2}),
    ],
    ids=["permanent", "no patience", "its key waits", "its partition waits"],
)
async def test_it_does_not_wait_in_vain_or_keep_another_waiting(failure, options):
    run = await simulated(bad_records({5}, failure), 100, **options)

    assert run.dead == [5]
    assert run.waits(run.arrived)[-1] < 0.5


@pytest.mark.parametrize("ordering", ["strict", "key"])
async def test_one_that_others_wait_for_does_wait_unless_it_is_the_only_one(ordering):
    def behave(id, now):
        return Kind.UNEXPECTED if now < 4 and id > 600 and id % 7 == 0 else OK

    async with running(behave, retry=Retry(), ordering=ordering, partitions=24) as run:
        await run.produce(1000, rate=250, key=lambda id: id % 24).drain()

    assert len(run.dead) <= 1


@pytest.mark.parametrize("ordering", ["strict", "key"])
async def test_a_backlog_with_bad_records_drains_beside_calls_that_never_rest(ordering):
    def behave(id, now):
        return (OK, 0.1) if id >= 1000 else Kind.UNEXPECTED if id % 50 == 25 else OK

    async with running(behave, retry=Retry(), ordering=ordering, partitions=2) as run:
        run.produce(1000, rate=10**6, key=lambda id: 0).produce(300, rate=11, key=lambda id: 1)
        await run.drain()

    assert len(run.dead) == 20
    assert run.waits(range(1000))[-1] < 15  # The calls alone take 10 s.


async def test_none_waits_in_an_incident_that_has_outlasted_its_patience():
    behave = bad_records(range(0, 3000, 2), Kind.UNEXPECTED)
    options = {"breaker": {"patience": 30, "failure_rate": 0.9}, "key": lambda id: id % 7}
    run = await simulated(behave, 1500, **options)

    assert run.waits(range(1400, 1500))[-1] < 1


async def test_a_key_that_works_again_lets_the_next_bad_record_leave(form):
    async with running(bad_records(range(0, 200, 25), Kind.UNEXPECTED), ordering="key") as run:
        await run.produce(1000, rate=10**6, key=lambda id: id % 200).until(4)

    assert len(run.finished) == 1000


async def test_a_skip_can_end_the_wait():
    def behave(id, now):
        return {0: Kind.UNEXPECTED, 2: (SKIP, 0.05)}.get(id, OK)

    keys = [0, 1, 2, 0]
    run = await simulated(behave, 4, rate=1000, key=keys.__getitem__, retry=Retry())

    assert run.dead == [0]
    assert run.waits(run.arrived)[-1] < 0.1


@pytest.mark.parametrize(
    ("lasts", "health"),
    [(3, lambda now: not 5 <= now < 8), (20, lambda now: True)],
    ids=["it is asked before the wait", "it cannot see the trouble"],
)
async def test_a_health_check_and_the_wait_add_to_each_other(lasts, health):
    def behave(id, now):
        return Kind.UNEXPECTED if 5 <= now < 5 + lasts and id % 5 == 0 else OK

    run = await simulated(behave, 300, health=health)

    assert run.dead == []


async def test_steady_bad_records_do_not_slow_the_walk_past_a_run_of_them():
    bad = {*range(7, 2000, 100), *range(1500, 1560)}
    run = await simulated(bad_records(bad, Kind.UNEXPECTED), 2000, 150, rate=50)

    assert 0 < run.longest_open() < 45  # At 5% of the traffic, 60 records take 24 s.


@pytest.mark.parametrize("ends_by", ["stop", "release"])
async def test_a_release_ends_the_wait_and_a_shutdown_leaves_the_record_to_the_next_owner(ends_by):
    async with running(BUG, redis=True, retry=BLOCKING) as run:
        await run.produce(100).until(2)
        assert (run.dead, run.status.held) == ([], 1)

        run.sim.stop_replica(0) if ends_by == "stop" else run.release()
        await run.until(3)
        assert run.dead == ([] if ends_by == "stop" else [5])
        run.sim.add_replica()
        assert (await run.drain()).dead == [5]
