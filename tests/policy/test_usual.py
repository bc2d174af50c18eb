"""More failures than usual are held, and the usual ones follow their policy.

Trouble begins after 10 clean minutes. `make test` lets it last for 7, and `make test-slow` for 30.
"""

import json
import random

import pytest

from guard import Retry
from guard.api.failure import Kind
from guard.policy.cluster.orders import Order
from guard.runtime.cluster import member
from tests.policy.simulation import (
    BLOCKING,
    OK,
    QUICK_TOPICS,
    TOPICS,
    bad_records,
    running,
    simulated,
)

pytestmark = pytest.mark.usefixtures("slow_forms")
CLEAN = 600
lengths = pytest.mark.parametrize("seconds", [420, pytest.param(1800, marks=pytest.mark.slow)])


def chance(share, seed=0):
    """Whether a record is among so many, the same at each call."""
    return lambda id: random.Random(id * 1000 + seed).random() < share


def trouble(is_struck, failure, start=CLEAN, end=float("inf")):
    return lambda id, now: failure if start <= now < end and is_struck(id) else OK


async def suffered(is_struck, failure, seconds, rate=5, **options):
    behave = trouble(is_struck, failure, end=CLEAN + seconds)
    count = int(rate * (CLEAN + seconds + 30))
    return await simulated(behave, count, rate=rate, **{"partitions": 4, **options})


def p99(run, ids):
    waits = run.waits(ids)
    return waits[int(0.99 * len(waits))]


@lengths
@pytest.mark.parametrize(
    ("retry", "most"), [(TOPICS, 0), (BLOCKING, 15)], ids=["topics", "blocking"]
)
async def test_a_small_shard_is_held(retry, most, seconds):
    run = await suffered(chance(0.02), Kind.TRANSIENT, seconds, retry=retry)

    assert len(run.dead) <= most


@lengths
async def test_so_is_a_deploy_that_breaks_few_records(seconds):
    run = await suffered(chance(0.02), Kind.UNEXPECTED, seconds)

    assert len(run.dead) <= 15


@lengths
@pytest.mark.parametrize("retry", [TOPICS, BLOCKING], ids=["topics", "blocking"])
async def test_order_does_not_hide_a_shard_with_few_keys(retry, seconds):
    options = {"key": lambda id: id % 50, "ordering": "key", "retry": retry}
    run = await suffered(lambda id: id % 50 < 5, Kind.TRANSIENT, seconds, **options)

    assert len(run.dead) <= 15
    assert run.out_of_order() == []


@pytest.mark.parametrize(
    ("seconds", "retry"), [(120, QUICK_TOPICS), pytest.param(1800, TOPICS, marks=pytest.mark.slow)]
)
async def test_late_data_floods_nothing(seconds, retry):
    run = await suffered(lambda id: True, Kind.NOT_READY, seconds, partitions=12, retry=retry)

    assert run.dead == []
    assert len(run.retry_writes) < 5 * seconds


@pytest.mark.parametrize(
    "options",
    [
        {"ordering": "strict", "retry": BLOCKING},
        {"key": lambda id: id % 30, "retry": BLOCKING},
        {"key": lambda id: id % 30},
    ],
    ids=["strict", "30 keys, blocking", "30 keys, topics"],
)
@pytest.mark.parametrize("partitions", [pytest.param(1, marks=pytest.mark.slow), 4])
async def test_a_steady_three_percent_of_bad_records_stop_nothing(options, partitions):
    is_bad = chance(0.03)
    behave = trouble(is_bad, Kind.UNEXPECTED, start=0)
    run = await simulated(behave, 4000, partitions=partitions, **options)

    assert run.dead and all(map(is_bad, run.dead))
    assert p99(run, (id for id in run.arrived if not is_bad(id))) < 120


async def test_a_steady_share_that_is_released_once_becomes_usual_and_a_shard_on_top_is_seen():
    is_bad = chance(0.1)

    def behave(id, now):
        return (
            Kind.UNEXPECTED if is_bad(id) else Kind.TRANSIENT if now > 400 and id % 20 == 0 else OK
        )

    async with running(behave, redis=True) as run:
        await run.produce(6000).until(100)
        assert run.status.degraded.sparing
        run.release()
        await run.until(200)
        assert run.status.degraded is None
        run.sim.stop_replica(run.sim.add_replica() - 1)
        while run.sim.now < 400:
            await run.sim.run(5)
            assert run.status.degraded is None
        assert run.status.shares["unexpected"].usual == pytest.approx(0.1, abs=0.03)
        await run.until(500)
        shares = run.status.shares
        assert (shares["transient"].degraded, shares["unexpected"].degraded) == (True, False)


@pytest.mark.slow
async def test_an_accepted_share_fades_within_an_hour_if_its_failures_stop():
    behave = trouble(chance(0.1), Kind.UNEXPECTED, 0, 900)
    async with running(behave, breaker={"patience": 60}) as run:
        await run.produce(9000, rate=2).until(900)
        assert run.status.shares["unexpected"].usual > 0.07
        await run.until(4500)
        assert run.status.shares["unexpected"].usual < 0.005


async def test_records_that_need_one_retry_later_are_no_incident():
    is_late = chance(0.3)

    def behave(id, now):
        return Kind.NOT_READY if now < run.arrived[id] + 1 and is_late(id) else OK

    async with running(behave) as run:
        run.produce(3000, rate=5)
        while run.sim.now < 800:
            await run.sim.run(10)
            assert run.status.degraded is None

    assert run.summed_up().dead == []
    assert len(run.finished) == 3000


@pytest.mark.parametrize("retry", [TOPICS, BLOCKING], ids=["topics", "blocking"])
async def test_bad_records_leave_when_their_incident_has_healed_and_the_topic_is_quiet(retry):
    bad, rng = set(range(400, 900, 70)), random.Random(0)

    def behave(id, now):
        return Kind.TRANSIENT if id in bad or (30 <= now < 90 and rng.random() < 0.3) else OK

    run = await simulated(behave, 920, 92 + 1800, retry=retry)

    assert set(run.dead) == bad
    assert len(run.finished) == 920


async def test_a_dead_shard_stays_held_when_its_topic_goes_quiet():
    run = await simulated(trouble(lambda id: id % 10 == 0, Kind.TRANSIENT, 30), 603, 1800)

    assert run.dead == []


async def test_so_it_does_through_a_long_gap_between_its_records_on_a_slow_topic():
    def is_struck(id):
        return id % 10 == 0 and not 200 < id < 260

    behave = trouble(is_struck, Kind.TRANSIENT, 0)
    run = await simulated(behave, 300, 7000, rate=0.05, retry=Retry(topics=["1h"]))

    assert run.dead == []


async def test_under_strict_bad_records_that_follow_a_repair_do_not_wait_for_patience():
    repaired, bad = {}, {}

    def behave(id, now):
        if now > 200 and id > repaired.setdefault(id % 3, id) + 10:
            bad.setdefault(id % 3, id)
        return Kind.TRANSIENT if id in bad.values() or (10 < now < 200 and id % 10 == 0) else OK

    options = {"ordering": "strict", "retry": BLOCKING, "partitions": 3}
    run = await simulated(behave, 600, 1500, rate=20, **options)

    assert len(run.finished) == 600
    assert set(run.dead[-3:]) == set(bad.values())


async def test_a_replica_that_starts_on_a_run_of_bad_records_gets_past_it():
    async with running(bad_records(range(600)), ordering="key") as run:
        await run.produce(3000, rate=10**6).until(120)

    assert run.finished.keys() >= set(range(600, 3000))


@pytest.mark.parametrize("keys", [pytest.param(None, marks=pytest.mark.slow), 500])
async def test_restarts_during_an_incident_let_no_more_records_through(keys):
    behave = trouble(lambda id: id % 50 == 0, Kind.UNEXPECTED, 120)
    async with running(behave, redis=True, partitions=4) as run:
        await run.produce(12_000, rate=20, key=lambda id: id % (keys or 10**6)).until(300)
        before = len(run.dead)
        for _ in range(3):
            run.sim.stop_replica(run.sim.add_replica() - 1)
            await run.until(run.sim.now + 100)

    assert len(run.dead) - before == 0


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "seconds", "reports"), [(0.2, 20_000, 4), (10, 600, 0.5)])
@pytest.mark.timeout(900)
async def test_ten_replicas_see_a_small_incident_together(rate, seconds, reports, monkeypatch):
    # Two reports a second would be nearly all the work of the slow row, and only help it.
    monkeypatch.setattr(member, "SYNC_EVERY", reports)
    behave = trouble(chance(0.02), Kind.UNEXPECTED, CLEAN, CLEAN + seconds)
    async with running(behave, replicas=10, partitions=10, redis=True) as run:
        await run.produce(10 * CLEAN).until(CLEAN)
        await run.produce(int(rate * seconds), rate=rate).until(CLEAN + seconds)
        await run.drain()

    assert len(run.dead) <= 15


@pytest.mark.slow
async def test_so_they_do_at_two_thousand_records_a_second():
    behave = trouble(chance(0.02), (Kind.UNEXPECTED, 0.001), 5, 20)
    options = {"replicas": 10, "partitions": 30, "redis": True, "rate": 2000}
    run = await simulated(behave, 50_000, **options)

    assert len(run.dead) <= 15


@pytest.mark.parametrize("clump", [4, pytest.param(25, marks=pytest.mark.slow)])
async def test_bad_records_that_come_in_clumps_leave_and_delay_no_good_one_for_long(clump):
    bad = {id for id in range(300, 5000) if id % 1000 < clump}
    run = await simulated(bad_records(bad, Kind.UNEXPECTED), 7000, partitions=4)

    assert set(run.dead) == bad
    assert run.waits(run.arrived.keys() - bad)[-1] < 10


LEVEL = {"usual": {"share": 0.01, "records": 900}, "height": 0, "degraded_for": None}


@pytest.mark.parametrize(
    "note",
    [
        "",
        "{",
        "[1]",
        json.dumps({"transient": LEVEL | {"accepted": False, "height": 1e9}}),
        json.dumps({"transient": LEVEL | {"accepted": False, "degraded_for": -5}}),
        json.dumps({"transient": LEVEL | {"accepted": False, "usual": {"share": 7}}}),
        json.dumps({"transient": LEVEL | {"accepted": False, "height": float("nan")}}),
    ],
)
async def test_a_history_that_is_damaged_or_absurd_counts_as_none(note):
    async with running(lambda id, now: OK, redis=True) as run:
        run.sim.stop_replica(0)
        await run.until(1)
        run.sim._store.downstreams[run.downstream].notes = {"levels": note, "limit": note}
        run.sim.add_replica()
        await run.until(2)
        status = run.status

    assert (status.degraded, status.shares["transient"].usual) == (None, 0.0167)
    assert status.call_limit.limit is None


async def test_an_operator_makes_the_group_forget():
    async with running(lambda id, now: OK, redis=True, retry=Retry()) as run:
        await run.produce(2000, rate=100).until(30)
        assert run.status.shares["transient"].usual < 0.005
        run.sim._order(run.downstream, Order(do="forget", at=0))
        await run.until(32)
        assert run.status.shares["transient"].usual == 0.0167
