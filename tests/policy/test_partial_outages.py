"""Partial outages at default settings, and the stalls and reorderings that go with them.

The trouble always outlasts the whole retry chain. `benchmarks/partial_outages.py` runs the same
rows for 30 minutes.
"""

import random

import pytest

from guard import Retry
from guard.api.failure import Kind
from tests.policy.simulation import (
    BLOCKING,
    OK,
    QUICK_TOPICS,
    THROTTLE,
    TOPICS,
    bad_records,
    outage,
    running,
    simulated,
)
from tests.policy.troubles import TROUBLES, suffered

SECONDS = 420
pytestmark = pytest.mark.usefixtures("slow_forms")
both_policies = pytest.mark.parametrize("retry", [TOPICS, BLOCKING], ids=["topics", "blocking"])


def seconds(name, retry):
    return SECONDS if retry is TOPICS or name == "all" else 120


def most_dead(name, retry):
    if name == "all":
        return 0
    # Only the next record of a key can show that its whole shard is down, and order holds that up.
    trouble = TROUBLES[name]
    return 0 if retry.topics and trouble.failure is Kind.TRANSIENT and not trouble.keys else 15


@pytest.mark.slow
@both_policies
@pytest.mark.parametrize("keys", [None, 50])
@pytest.mark.parametrize("name", TROUBLES)
async def test_a_partial_outage_spares_good_records(name, keys, retry):
    run = await suffered(TROUBLES[name], seconds(name, retry), keys=keys, retry=retry)

    assert len(run.finished) == len(run.arrived)
    assert run.out_of_order() == []
    assert len(run.dead) <= (most_dead(name, retry) if keys else 0)
    if name == "calls60":
        assert len(run.retry_writes) < 100
    if name.startswith("shard"):
        assert run.others_wait < (2 if name == "shard10" else 15)
        assert len(run.retry_writes) <= 1.1 * len(run.struck)
    if name == "all":
        assert run.retry_writes == run.overtaken() == []
        assert run.failed_calls < 1000 * SECONDS / 1800


@pytest.mark.slow
@pytest.mark.parametrize("retry", [QUICK_TOPICS, BLOCKING], ids=["topics", "blocking"])
@pytest.mark.parametrize(
    "place",
    [{"partitions": 1}, {"replicas": 3}, {"replicas": 3, "redis": True}],
    ids=["one partition", "three replicas", "three replicas with Redis"],
)
@pytest.mark.parametrize("name", TROUBLES)
async def test_so_it_does_on_one_partition_and_with_replicas(name, place, retry):
    run = await suffered(TROUBLES[name], seconds(name, retry), retry=retry, **place)

    assert len(run.finished) == len(run.arrived)
    assert run.out_of_order() == []
    assert len(run.dead) <= most_dead(name, retry) * place.get("replicas", 1)


async def test_with_no_patience_a_dead_shard_follows_its_policy():
    run = await suffered(TROUBLES["shard10"], 60, retry=BLOCKING, breaker={"patience": 0})

    assert len(run.dead) > 0.8 * len(run.struck)


@pytest.mark.parametrize("ends_by", ["patience", "release"])
async def test_records_that_are_really_bad_leave_when_patience_ends_or_on_release(ends_by):
    bad, patience = set(range(0, 9000, 10)), 120 if ends_by == "patience" else "6h"
    behave = bad_records(bad, Kind.UNEXPECTED)
    async with running(behave, redis=True, retry=BLOCKING, breaker={"patience": patience}) as run:
        await run.produce(2000).until(120)
        assert run.status.degraded.sparing
        assert run.status.degraded.error == "KeyError"
        assert run.dead == []

        if ends_by == "release":
            run.release()
        await run.until(180)
        assert set(run.dead) >= set(range(0, 1700, 10))
        assert not (run.status.degraded and run.status.degraded.sparing)


@both_policies
async def test_they_leave_also_if_the_topic_has_gone_quiet_by_then(retry):
    bad = set(range(0, 60, 2))
    async with running(bad_records(bad), retry=retry, breaker={"patience": 120}) as run:
        await run.produce(60).until(1800)
        assert run.status.breaker == "closed"

    assert set(run.dead) == bad


async def test_after_a_short_brownout_bad_records_leave_soon():
    """The successes of other spared records bring them forward again and again."""
    bad, rng = set(range(1000, 3000, 200)), random.Random(0)

    def behave(id, now):
        fails = id in bad or (1 <= now < 3 and rng.random() < 0.3)
        return Kind.TRANSIENT if fails else OK, 0.001

    async with running(
        behave, retry=Retry(blocking=["10ms"]), ordering="none", partitions=4
    ) as run:
        await run.produce(3000, rate=1000).until(3)
        await run.produce(650, rate=20).until(60)  # At this usual share, 606 bring the level to 0.

    assert bad <= set(run.dead)
    assert len(run.finished) == 3650


@both_policies
async def test_nothing_is_dead_lettered_while_the_health_check_fails(retry):
    def behave(id, now):
        return Kind.TRANSIENT if id % 50 == 0 and 10 <= now < 500 else OK

    run = await simulated(behave, 5200, retry=retry, health=lambda now: not 10 <= now < 500)

    assert run.dead == []
    assert run.waits(id for id in run.arrived if id % 50)[-1] < 10


async def test_a_steady_three_percent_of_bad_records_all_leave_and_page_nobody():
    bad = set(random.Random(0).sample(range(6000), 180))
    async with running(bad_records(bad), partitions=12) as run:
        run.produce(6000)
        degraded_for = [0]
        while run.sim.now < 600:
            await run.sim.run(10)
            degraded_for.append(degraded_for[-1] + 10 if run.status.degraded else 0)
        await run.produce(1200, rate=2).drain()

    assert set(run.dead) == bad
    assert max(degraded_for) < 300


async def test_bad_records_whose_keys_repeat_do_not_stall_a_partition():
    keys = [*range(6), *range(6), *range(6), *range(6, 30)]
    run = await simulated(bad_records(range(6)), len(keys), key=keys.__getitem__, retry=BLOCKING)

    assert sorted(run.dead) == list(range(6))


async def test_in_strict_order_a_passing_health_check_is_the_witness():
    options = {"ordering": "strict", "retry": BLOCKING, "breaker": {"failures": 1}}
    run = await simulated(bad_records({3}), 10, health=lambda now: True, **options)

    assert run.dead == [3]
    assert list(run.finished) == list(range(10))


async def test_a_passing_health_check_vouches_for_only_so_many():
    options = {"ordering": "strict", "retry": Retry(), "health": lambda now: True}
    run = await simulated(outage(0), 100, 600, **options)

    assert len(run.dead) == 5


@pytest.mark.parametrize("partitions", [1, 12])
@pytest.mark.parametrize("checked", [False, True], ids=["no health check", "health check"])
async def test_slow_failures_in_a_plain_outage_keep_the_order(partitions, checked):
    """But for a recovery in the midst of a round of probes, which looks just like a bad record."""
    for seed in range(20):
        end = 20 + 60 * random.Random(seed).random()
        health = (lambda now, end=end: not 1 <= now < end) if checked else None
        behave = outage(1, end, (Kind.TRANSIENT, 1))
        run = await simulated(behave, 150, partitions=partitions, seed=seed, health=health)

        in_a_round = any(call.start < end <= call.end for call in run.calls)
        assert run.overtaken() == [] or (in_a_round and not checked)


async def test_a_record_that_is_always_throttled_leaves():
    run = await simulated(bad_records({3}, THROTTLE), 50, retry=BLOCKING)

    assert run.dead == [3]


async def test_records_that_are_all_throttled_stay():
    run = await simulated(outage(0, 300, THROTTLE), 50, retry=BLOCKING)

    assert run.dead == []


@pytest.mark.parametrize(
    ("place", "longest"),
    [({"partitions": 12, "ordering": "key"}, 120), ({"partitions": 12}, 120), ({}, 240)],
    ids=["key order", "twelve partitions", "one partition"],
)
async def test_good_records_get_past_five_hundred_bad_ones(place, longest):
    bad = set(range(300, 800))
    async with running(bad_records(bad), **place) as run:
        await run.produce(1400).until(80 + longest)

    assert run.waits(run.arrived.keys() - bad)[-1] < longest
