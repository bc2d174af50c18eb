"""What `guard status` and the gauges say in each kind of trouble, in virtual time."""

import itertools
import re
from datetime import UTC, datetime

import pytest

from guard import Guard, Retry, RetryLater, Throttled, TransientError
from guard.cli import status as command
from guard.deadletters.filters import read_keys
from guard.fleet import backlog, summary, waits
from guard.fleet.operator import FleetStatus
from guard.policy.cluster.questions import Question
from guard.runtime.clock import sleep
from guard.runtime.observe import census
from guard.runtime.ports import Retention
from guard.testing import simulate
from guard.testing.memory.broker import MemoryBroker, MemoryConsumer
from tests.blocks.support import BLOCKING, Shop
from tests.monitoring.simulated import gauges


@pytest.fixture
def said(monkeypatch):
    """The first line of `guard status` if that is red, and its sentences."""

    def said(sim, downstream="t"):
        class Simulated(datetime):
            @classmethod
            def now(cls, zone):
                return datetime.fromtimestamp(sim._clock.wall(), UTC)

        monkeypatch.setattr(backlog, "datetime", Simulated)
        replicas = {"one": sim.status().downstreams[downstream]}
        fleet = FleetStatus(group="g", downstream=downstream, replicas=replicas, overrides=[])
        ago = summary.sentences(fleet, lambda at: f"{(Simulated.now(UTC) - at).seconds} s ago")
        return command._trouble(fleet), " ".join(ago)

    return said


def guard_of(handle, **options):
    guard = Guard("g", kafka="unused", redis="redis://unused")
    guard.handler("t", **options)(handle)
    return guard


@pytest.mark.parametrize("ordering", ["partition", "strict"])
async def test_a_dead_tenant_that_stops_its_partition_is_red_until_it_is_back(said, ordering):
    shop = Shop(retry=BLOCKING, ordering=ordering)
    async with shop.simulated() as sim:
        shop.down = {"acme"}
        shop.stream(({"id": n, "merchant": "acme" if n < 2600 else "b"} for n in range(3000)), 1000)
        await sim.run(120)
        trouble, text = said(sim)
        assert trouble == "blocked in 1 partition"
        found = re.search(
            r"Blocked since (\d+) s ago: ([\d,]+) records of t\[0\] stand still", text
        )
        assert 100 < int(found[1]) <= 120 and int(found[2].replace(",", "")) > 2990
        # With no other record to call, nothing shows yet whether the scope or the record is bad.
        assert {
            "partition": 'waiting for the scope "acme" of partners, whose calls fail.',
            "strict": 'waiting for another call to the scope "acme" of partners to succeed.',
        }[ordering] in text
        assert gauges(sim)["guard_blocked_seconds"] > 100

        shop.down = set()
        await sim.drain()
        await sim.run(2)
        assert said(sim)[0] == "" and gauges(sim)["guard_blocked_seconds"] == 0


async def test_neither_a_slow_backlog_nor_a_dead_tenant_that_others_pass_is_blocked(said):
    async def slow(number: int):
        await sim.sleep(20)

    async with simulate(guard_of(slow)) as sim:
        sim.stream("t", range(3000), per_second=1000)
        await sim.run(55)
        assert said(sim)[0] == ""
    shop = Shop()
    async with shop.simulated() as sim:
        shop.down = {"acme"}
        shop.stream({"id": n, "merchant": "b" if n % 10 else "acme"} for n in range(100))
        await sim.run(60)
        assert said(sim)[0] == ""


async def test_an_outage_stops_all_calls_and_the_estimate_after_it_comes_true(said):
    async def handle(number: int):
        await sim.sleep(0.05)
        if 60 < sim.now < 240:
            raise TransientError

    async with simulate(guard_of(handle)) as sim:
        sim.stream("t", itertools.count(), per_second=10)
        await sim.run(59)
        assert "Records a second: 10 in, 10 out. It keeps up." in said(sim)[1]
        await sim.run(121)
        text = said(sim)[1]
        assert re.match(r"All calls have stopped since 11\d s ago.* wait: 1,[12]\d\d\.", text)
        assert "is 2m old" in text and "10 in, 0 out. It is not catching up." in text
        assert "usual" not in text

        await sim.run(150)
        minutes, seconds = re.search(r"20 out.* in (?:(\d)m)? ?(?:(\d+)s)?\.", said(sim)[1]).groups(
            0
        )
        began = sim.now
        while gauges(sim)["guard_consumer_lag"] >= 5 and sim.now < began + 600:
            await sim.run(1)
        assert sim.now - began == pytest.approx(60 * int(minutes) + int(seconds), rel=0.1)


async def test_a_record_in_a_retry_topic_has_its_true_age_and_its_key_is_named(said):
    async def handle(number: int):
        if number == 0:
            raise TransientError

    async with simulate(guard_of(handle, retry=Retry(topics=["1h"]))) as sim:
        sim.stream("t", range(20), per_second=1, key=lambda number: "ab"[number % 2])
        await sim.run("50m")
        (held,) = sim.status().downstreams["t"].held_keys

        assert sim.retry_writes and "The oldest, t[0]@0, is 50m old." in said(sim)[1]
        assert gauges(sim)["guard_oldest_record_age_seconds"] == pytest.approx(3000, abs=1)
        assert "It keeps up, apart from records that wait: 10." in said(sim)[1]
        assert (held.key, held.record, held.behind) == ("a", "t[0]@0", 9)
        assert sim._clock.wall() - held.since.timestamp() == pytest.approx(3000, abs=1)


@pytest.mark.parametrize("key", [b"\x00\x00\x01\n", b"\xff", "käse".encode()])
async def test_a_held_key_is_named_as_find_takes_it(key):
    async def handle(number: int):
        raise TransientError

    async with simulate(guard_of(handle)) as sim:
        sim.stream("t", range(2), per_second=100, key=lambda _: key)
        await sim.run(1)
        (held,) = sim.status().downstreams["t"].held_keys

    assert held.key.isprintable() and key in read_keys(held.key)


@pytest.mark.parametrize("quiet", [0, 3000])
async def test_records_that_are_not_fetched_have_an_age_and_a_margin(said, monkeypatch, quiet):
    poll, stop_at = MemoryConsumer.poll, 5

    async def stuck(consumer, room, most):
        def left(place):
            return min(room(place), stop_at - consumer.position(place))

        return await poll(consumer, left, most)

    async def retentions(_, topics):
        return dict.fromkeys(topics, Retention(seconds=80))

    async def handle(number: int):
        pass

    monkeypatch.setattr(MemoryConsumer, "poll", stuck)
    monkeypatch.setattr(MemoryBroker, "retentions", retentions)
    async with simulate(guard_of(handle, retry=Retry())) as sim:
        sim.stream("t", range(5), per_second=100)
        await sim.run(1 + quiet)
        sim.stream("t", range(100), per_second=1)
        await sim.run(50)
        (trouble, text), seen = said(sim), gauges(sim)

    assert trouble == "near retention"
    assert "The oldest, t[0]@5, is 5" in text and "It is not catching up." in text
    assert seen["guard_oldest_record_age_seconds"] == pytest.approx(50, abs=2)
    assert seen["guard_retention_margin_seconds"] == pytest.approx(30, abs=2)


async def test_a_backlog_has_its_age_between_two_fetches(said, monkeypatch):
    poll = MemoryConsumer.poll

    async def slow(consumer, room, most):
        await sleep(consumer._clock, 1)
        return await poll(consumer, lambda place: min(room(place), 1), most)

    async def handle(number: int):
        pass

    monkeypatch.setattr(MemoryConsumer, "poll", slow)
    async with simulate(guard_of(handle, retry=Retry())) as sim:
        sim.stream("t", range(200), per_second=1000)
        await sim.run(60.5)
        assert gauges(sim)["guard_oldest_record_age_seconds"] == pytest.approx(60, abs=1)
        assert "At this pace it catches up in 2m" in said(sim)[1]


async def test_no_pace_is_claimed_while_kafka_does_not_tell_the_ends(monkeypatch):
    async def handle(number: int):
        pass

    async def unknown(consumer, places):
        return {}

    async with simulate(guard_of(handle)) as sim:
        sim.stream("t", range(200), per_second=10)
        await sim.run(10)
        assert gauges(sim)["guard_records_out_per_second"] == pytest.approx(10, abs=1)
        monkeypatch.setattr(MemoryConsumer, "ends", unknown)
        await sim.run(3)
        assert "guard_records_out_per_second" not in gauges(sim)


async def test_a_stream_whose_records_all_wait_does_not_keep_up(said):
    async def handle(number: int):
        raise RetryLater

    async with simulate(guard_of(handle)) as sim:
        sim.stream("t", itertools.count(), per_second=2, key=lambda number: str(number % 4))
        await sim.run(100)
        assert "2 in, 0 out. It is not catching up." in said(sim)[1]


def sighting(sim, offset):
    question = Question(id="", keys=set(), origins={("t", 0, offset)}, logs=set())
    (seen,) = sim._replica(0).engine.downstreams["t"].member.answer(question).records
    return seen


async def test_find_learns_when_a_throttled_record_began_to_wait_and_runs_next():
    async def handle(number: int):
        raise Throttled(600)

    async with simulate(guard_of(handle)) as sim:
        sim.send("t", 0)
        await sim.run(100)
        seen, now = sighting(sim, 0), sim._clock.wall()

    assert waits.words(seen.waits_for) == "the end of a throttle of t"
    assert seen.since.timestamp() == pytest.approx(now - 100, abs=1)
    assert seen.next_at.timestamp() == pytest.approx(now + 500, abs=1)


async def test_find_learns_whose_call_holds_up_a_partition():
    async def handle(number: int):
        await sim.sleep(20)

    async with simulate(guard_of(handle)) as sim:
        sim.stream("t", range(2), per_second=10, key=str)
        await sim.run(5)
        assert waits.words(sighting(sim, 1).waits_for) == "its turn, while t[0]@0 is in a call"


async def test_the_share_that_fails_stands_beside_the_usual_one(said):
    async def handle(number: int):
        if number % (50 if number > 20_000 else 1000) == 7:
            raise TransientError

    async with simulate(guard_of(handle, retry=Retry())) as sim:
        sim.stream("t", range(24_000), per_second=500)
        await sim.run(39)
        assert re.search(r"Failures \(transient\): 0.\d+% fail, where 0.1% is usual", said(sim)[1])
        await sim.run(11)
        assert re.search(
            r"Degraded .*: 2(\.\d)?% fail, where 0.1% is usual \(transient\)", said(sim)[1]
        )
        assert gauges(sim)["guard_failing_ratio"] == pytest.approx(0.02, abs=0.003)


@pytest.mark.parametrize("in_block", [False, True])
async def test_a_dependency_that_is_the_limit_says_so_and_asks_for_no_replica(said, in_block):
    guard, running = Guard("g", kafka="unused", redis="redis://unused"), 0
    database = guard.downstream("database")

    async def call():
        nonlocal running
        running += 1
        await sim.sleep(0.05 * max(1, running / 4))
        running -= 1

    @guard.handler("t", ordering="none")
    async def handle(number: int):
        if not in_block:
            return await call()
        async with database:
            return await call()

    async with simulate(guard) as sim:
        sim.stream("t", range(8000), per_second=1000)
        await sim.run(60)
        text, seen = said(sim, "database" if in_block else "t")[1], gauges(sim)

    assert re.search(r"Calls at once: [3-8], because more calls only take longer", text)
    assert re.search(r"Successes a second: [78]\d\.", text) and "would help" not in text
    assert seen["guard_consumer_lag"] > 2000 and seen["guard_workable_lag"] == 0


async def test_a_ceiling_that_binds_draws_a_hint_and_its_lag_is_workable(said):
    async def handle(number: int):
        await sim.sleep(0.1)

    async with simulate(guard_of(handle, ordering="none")) as sim:
        sim.stream("t", range(3000), per_second=1000)
        await sim.run(8)
        seen = gauges(sim)

        assert "a higher concurrency than 16 would help" in said(sim)[1]
        assert seen["guard_call_limit"] == seen["guard_running_calls"] == 16
        assert seen["guard_workable_lag"] > 1000


async def test_many_waiting_records_are_not_walked_for_each_status(monkeypatch):
    shop, walks, walk = Shop(retry=BLOCKING), [], census._waiting
    monkeypatch.setattr(census, "_waiting", lambda of: walks.append(of.name) or walk(of))
    async with shop.simulated(partitions=4) as sim:
        shop.down = {"acme"}
        shop.stream(({"id": n, "merchant": "acme"} for n in range(6000)), 3000)
        await sim.run(5)
        walks.clear()
        assert {shop.status("partners").parked for _ in range(10)} == {6000}
        assert walks.count("partners") == 1

        shop.down = set()
        await sim.drain()
        assert shop.status("partners").parked == 0
