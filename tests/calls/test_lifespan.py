"""`Guard(lifespan=...)` surrounds every call, whichever way the guard runs and ends."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from contextvars import ContextVar

import pytest
from aiokafka import AIOKafkaConsumer

from guard import ConfigError, Guard, StartupError
from guard.testing import deliver, simulate
from tests.support import eventually


class Service:
    def __init__(self):
        self.events = []

    @asynccontextmanager
    async def lifespan(self, guard):
        self.guard, entered_by = guard, asyncio.current_task()
        await asyncio.sleep(0.01)
        self.events.append("open")
        yield
        await asyncio.sleep(0.01)
        assert asyncio.current_task() is entered_by  # As a task group needs it.
        self.events.append("close")

    async def handle(self, value: int):
        self.events.append("begin")
        await asyncio.sleep(0.2)
        self.events.append("end")


@pytest.mark.apache
@pytest.mark.parametrize("ending", ["stop", "cancel", "consume"])
async def test_it_is_left_after_the_last_call(broker, ending):
    await broker.create()
    await broker.produce([1])
    service = Service()
    guard = broker.guard(lifespan=service.lifespan)
    if ending == "consume":
        options = {"enable_auto_commit": False, "auto_offset_reset": "earliest"}
        consumer = AIOKafkaConsumer(
            broker.topic, bootstrap_servers=broker.bootstrap, group_id=broker.group, **options
        )
        running = asyncio.create_task(guard.consume(consumer, service.handle))
    else:
        guard.handler(broker.topic)(service.handle)
        running = asyncio.create_task(guard.run())
    await eventually(lambda: "begin" in service.events)
    if ending == "cancel":
        running.cancel()
        await asyncio.wait([running])
    await guard.stop()

    assert service.events == ["open", "begin", "end", "close"] and service.guard is guard
    with suppress(asyncio.CancelledError):
        await running


@pytest.mark.apache
async def test_it_is_left_when_the_guard_cannot_start(broker):
    service = Service()
    guard = broker.guard(lifespan=service.lifespan)
    guard.handler(broker.topic)(service.handle)

    with pytest.raises(StartupError, match="does not exist"):
        await guard.run()
    assert service.events == ["open", "close"]


@pytest.mark.apache
async def test_if_it_fails_nothing_is_consumed(broker):
    @asynccontextmanager
    async def lifespan(guard):
        raise ConnectionError("password=hunter2")
        yield

    await broker.create()
    await broker.produce([1])
    service, guard = Service(), broker.guard(lifespan=lifespan)
    guard.handler(broker.topic)(service.handle)

    for start in (guard.run, guard.__aenter__, lambda: deliver(guard, broker.topic, 1)):
        with pytest.raises(StartupError, match=r"ConnectionError at test_\w+.py:\d+$") as found:
            await start()
        assert isinstance(found.value.__cause__, ConnectionError) and not guard.alive
    assert service.events == [] and await broker.committed() == {}


@pytest.mark.apache
async def test_handlers_see_the_context_variables_that_it_sets(broker):
    pool, seen = ContextVar("pool", default=None), []

    @asynccontextmanager
    async def lifespan(guard):
        pool.set("open")
        yield

    await broker.create()
    await broker.produce([1])
    guard = broker.guard(lifespan=lifespan)

    @guard.handler(broker.topic)
    async def handle(value: int):
        seen.append(pool.get())

    async with guard:
        await eventually(lambda: seen)
    assert seen == ["open"]


async def test_the_replicas_of_a_simulation_share_one():
    service = Service()
    guard = Guard("group", kafka="unused", lifespan=service.lifespan)
    guard.handler("t")(service.handle)

    async with simulate(guard, replicas=2) as sim:
        sim.stop_replica(0)
        await sim.run("1m")
        sim.send("t", 1)
        await sim.drain()

    assert service.events == ["open", "begin", "end", "close"]


async def undecorated(guard):
    yield


@contextmanager
def not_async(guard):
    yield


@asynccontextmanager
async def with_no_yield(guard): ...


@pytest.mark.parametrize(
    "wrong", [undecorated, not_async, with_no_yield, nullcontext(), lambda: nullcontext(), "open"]
)
def test_what_is_no_lifespan_is_refused(wrong):
    with pytest.raises(ConfigError, match=r"lifespan: .*@asynccontextmanager"):
        Guard("group", kafka="unused", lifespan=wrong)
