"""The Fleet page, with real guards."""

import re
from datetime import UTC, datetime

import pytest
from playwright.async_api import expect

from guard import Retry
from guard.api.status import LastError, Stall
from guard.console import finding
from guard.fleet import degraded
from guard.fleet.keys import Keyspace
from guard.fleet.operator import FleetStatus, Operator
from guard.kafka.clients import Cluster
from tests.blocks.support import BLOCKING, Shop
from tests.fleet.test_find import Orders
from tests.support import eventually

pytestmark = [pytest.mark.apache, pytest.mark.asyncio(loop_scope="session")]


def guard_of(broker, redis, group, downstream):
    guard = broker.guard(group, redis=redis, redis_prefix=broker.group)

    @guard.handler(broker.topic, downstream=downstream)
    async def handle(value: bytes):
        pass

    return guard


async def has_reported(broker, redis, downstream):
    """A guard starts without Redis if its first answer is late."""
    async with Operator(redis, broker.group) as operator:

        async def replicas():
            return (await operator.look(Keyspace(broker.group, broker.group, downstream))).replicas

        await eventually(replicas)


async def test_the_dead_and_the_paused_stand_out_and_a_refresh_keeps_the_place(
    page, pages, broker, redis_url
):
    await broker.create()
    address = await pages(redis=redis_url, redis_prefix=broker.group)
    async with guard_of(broker, redis_url, broker.group, "payments"):
        await has_reported(broker, redis_url, "payments")
    async with (
        guard_of(broker, redis_url, broker.group, "mail"),
        Operator(redis_url, broker.group) as operator,
    ):
        await page.set_viewport_size({"width": 375, "height": 300})
        await page.goto(f"{address}/fleet")
        dead, live = page.locator("section").nth(0), page.locator("section").nth(1)
        await expect(dead.locator("h2")).to_contain_text("payments no live replica")
        await expect(live.locator("h2")).to_contain_text("mail consuming")
        await expect(page.locator(".troubled")).to_have_count(1)
        # In one step, since a refresh may replace the cell.
        edge = "document.querySelector('[data-label=Tokens]').getBoundingClientRect().right"
        assert 0 < await page.evaluate(edge) <= 375

        await page.evaluate("scrollTo(0, 200)")
        await operator.set(
            Keyspace(broker.group, broker.group, "mail"), {"paused": "true"}, "", 3600
        )
        await expect(page.locator("section", has_text="paused=true")).to_contain_text("until 20")
        await expect(page.locator("h2", has_text="mail")).to_contain_text("paused by operator")
        await expect(page.locator(".troubled")).to_have_count(2)
        await expect(page.locator(".good")).to_have_count(0)
        assert await page.evaluate("scrollY") == 200


async def test_a_replica_that_is_stalled_or_lacks_kafka_is_not_green(
    page, pages, broker, redis_url, monkeypatch
):
    reported, now, trouble = Operator.status, datetime.now(UTC), {}

    async def troubled(*given, **named):
        (fleet,) = await reported(*given, **named)
        fleet.replicas = {name: r.model_copy(update=trouble) for name, r in fleet.replicas.items()}
        return [fleet]

    await broker.create()
    address = await pages(redis=redis_url, redis_prefix=broker.group)
    stall = Stall(topic="orders", partitions=[2], step="fetch", cause="no answer", since=now)
    last = LastError(kind="unexpected", error="KeyError", where="app.py:31", record="x", at=now)
    async with guard_of(broker, redis_url, broker.group, "mail"):
        await has_reported(broker, redis_url, "mail")
        monkeypatch.setattr(Operator, "status", troubled)
        trouble = {"kafka_up": False, "lag_known": False}
        await page.goto(f"{address}/fleet")
        await expect(page.locator(".troubled .alarm")).to_have_text("Kafka does not answer")
        await expect(page.locator("[data-label$=ag]")).to_have_text(["unknown", "unknown"])

        trouble = {"kafka_up": True, "stalls": [stall], "last_error": last}
        await page.reload()
        await expect(page.locator(".troubled .alarm")).to_have_text("stalled")
        for words in ("KeyError at app.py:31", "on orders[2]: no answer"):
            await expect(page.locator("[data-label='Last error']")).to_contain_text(words)


async def test_a_partial_outage_is_told_in_words(page, pages, broker, redis_url):
    await broker.create()
    await broker.produce(range(300))
    guard = broker.guard(redis=redis_url, redis_prefix=broker.group, retry=Retry())

    @guard.handler(broker.topic)
    async def handle(value: int):
        if value % 5 == 0:
            raise ConnectionError

    address = await pages(redis=redis_url, redis_prefix=broker.group)
    async with guard:
        await eventually(lambda: reports_degraded(redis_url, broker.group))
        await page.goto(f"{address}/fleet")
        await expect(page.locator(".troubled h2")).to_contain_text("degraded")
        for words in (
            "% fail, where 1.7% is usual (unexpected); the commonest error is ConnectionError.",
            "Records that wait and spend no attempts",
            "Patience ends at 20",
        ):
            await expect(page.locator(".troubled")).to_contain_text(words)


async def test_scopes_are_listed_worst_first_and_stay_text(page, pages, broker, redis_url):
    await broker.create()
    odd = "<img src=x>&amp;"
    merchants = ["acme"] * 2 + [odd] * 7 + ["fine"]
    await broker.produce({"id": id, "merchant": each} for id, each in enumerate(merchants))
    shop = Shop(broker.guard(redis=redis_url, redis_prefix=broker.group), broker.topic)
    shop.down, shop.throttles = {odd}, {"acme": 3600}

    address = await pages(redis=redis_url, redis_prefix=broker.group)
    async with shop.guard, Operator(redis_url, broker.group) as operator:

        async def reported():
            fleet = await operator.look(Keyspace(broker.group, broker.group, "partners"))
            return [replica.parked for replica in fleet.replicas.values()] == [9]

        await eventually(reported)
        await page.goto(f"{address}/fleet")
        card = page.locator("section").first
        await expect(card.locator("h2")).to_contain_text("partners taking calls")
        await expect(card.locator(".caution")).to_contain_text("not for every scope")
        await expect(card.locator(".scopes .names")).to_have_text([odd, "acme"])
        await expect(card.locator("[data-label=State]")).to_have_text(["open", "throttled"])
        await expect(card.locator("[data-label=Waiting]")).to_have_text(["7", "2"])
        await expect(card.locator("[data-label=Parked]")).to_have_text("9")
        await expect(card).to_contain_text("no topics")


async def test_blocked_partitions_held_keys_and_a_lost_replica_are_shown(
    page, pages, broker, redis_url, monkeypatch
):
    shop = Shop(retry=BLOCKING)
    async with shop.simulated() as sim:
        shop.down = {"acme"}
        shop.stream(({"id": id, "merchant": "acme"} for id in range(3000)), 1000, lambda _: "<b>")
        await sim.run(30)
        replicas, lost = {"one": shop.status("t")}, {"two": datetime.now(UTC)}

    async def status(*_, **__):
        return [FleetStatus(group="g", downstream="t", replicas=replicas, overrides=[], lost=lost)]

    monkeypatch.setattr(Operator, "status", status)
    await page.goto(f"{await pages(redis=redis_url)}/fleet")
    await expect(page.locator(".troubled .alarm")).to_have_text("blocked in 1 partition")
    await expect(page.locator("[data-label='Paused by']")).to_have_text("records that wait")
    await expect(page.locator(".keys .names")).to_have_text("<b>")
    await expect(page.locator(".keys a")).to_have_attribute("href", re.compile("q=t%5B0%5D%400"))
    for words in ('to the scope "acme" of partners', "two has died", "not catching up"):
        await expect(page.locator(".story")).to_contain_text(words)


async def test_the_search_finds_a_key_and_says_when_kafka_is_away(
    page, pages, broker, redis_url, refusing, monkeypatch
):
    await broker.create()
    orders, odd = Orders(broker, redis_url, redis_prefix=broker.group), "<i>0"
    given = {"redis": redis_url, "redis_prefix": broker.group, "topics": [broker.dlt]}
    address = await pages(cluster=Cluster([broker.bootstrap]), **given)
    monkeypatch.setattr(finding, "FIRST_ANSWER", 0)
    async with orders.replica():
        await orders.send((odd, "fine"), (odd, "bad"), (odd, "late <u>s3cret"))
        await broker.wait_for(broker.retry_topic(), 1)
        await has_reported(broker, redis_url, broker.topic)
        await page.goto(f"{address}/fleet")
        await page.get_by_label("Find a record").fill(odd)
        await page.get_by_role("button", name="Find").click()
        states = page.locator("[data-label=State]")
        await expect(states).to_have_text(["finished", "dead letter", "waiting"])
        await expect(page.locator("h1")).to_contain_text(odd)
        await expect(page.locator(".found")).to_contain_text("on attempt 2")
        assert "s3cret" not in await page.content()

        await page.get_by_label("Show values").check()
        await page.get_by_role("button", name="Find").click()
        await expect(page.locator(".found code").last).to_have_text("late <u>s3cret")

    away = await pages(cluster=Cluster([f"127.0.0.1:{refusing}"]), **given)
    await page.goto(f"{away}/fleet/find?q=a&group=g")
    await expect(page.get_by_role("alert")).to_contain_text(str(refusing))


async def reports_degraded(redis, prefix):
    async with Operator(redis, prefix) as operator:
        return any(map(degraded.merged, await operator.status()))
