"""A guarded FastStream subscriber keeps its framework, and none of its ways to lose a record."""

import asyncio
import json
import logging
from collections import Counter
from decimal import Decimal
from typing import Annotated

import fastapi
import pytest
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from faststream import (
    AckPolicy,
    BaseMiddleware,
    Context,
    Depends,
    ExceptionMiddleware,
    FastStream,
    Header,
    Path,
    apply_types,
)
from faststream.exceptions import (
    AckMessage,
    NackMessage,
    RejectMessage,
    SkipMessage,
    StopApplication,
    StopConsume,
)
from faststream.kafka import KafkaBroker, KafkaMessage, KafkaRouter, TestKafkaBroker, TopicPartition
from faststream.kafka.annotations import Consumer
from faststream.redis import RedisBroker
from prometheus_client import CollectorRegistry

from guard import ConfigError, Guard, Retry, RetryLater, Skip, StartupError
from guard.app import wiring_of
from guard.middleware.faststream import guarded
from guard.testing import deliver
from tests.integrations.ways import Order, streaming, subscriber_of
from tests.support import eventually

JSON = [("content-type", b"application/json")]
SAFE = {"group_id": "billing", "ack_policy": AckPolicy.MANUAL}


@pytest.fixture
def guard():
    """For tests that never start it."""
    return Guard("billing", kafka="unused", registry=CollectorRegistry(), retry=Retry(topics=[1]))


@pytest.fixture
def stream():
    return KafkaBroker("unused", logger=None)


async def results(guard, stream, value, **more):
    async with TestKafkaBroker(stream):
        delivery = await deliver(guard, "orders", value, **more)
    return [attempt.result for attempt in delivery.attempts]


@pytest.mark.apache
async def test_injection_context_middlewares_and_publishers_work_on_each_attempt(broker):
    out, replies, events, assigned = f"{broker.topic}.out", f"{broker.topic}.replies", [], []
    for topic in (broker.topic, out, replies):
        await broker.create(topic)
    headers = [("tenant", b"acme"), ("reply_to", replies.encode()), ("correlation_id", b"c1")]
    await broker.produce([{"id": 7}], headers=[*headers, ("binary", b"\xff")])

    class Recording(BaseMiddleware):
        async def after_processed(self, exc_type=None, exc_val=None, exc_tb=None):
            events.append(exc_type)

    class Listener(ConsumerRebalanceListener):
        def on_partitions_revoked(self, revoked): ...

        def on_partitions_assigned(self, partitions):
            assigned.extend(partitions)

    async def session():
        events.append("open")
        try:
            yield "db"
        finally:
            events.append("close")

    stream, guard = KafkaBroker(broker.bootstrap, middlewares=[Recording]), broker.guard()
    stream.context.set_global("region", "eu")

    @guarded(guard, retry=Retry(topics=[0.1]))
    @subscriber_of(stream, broker, broker.topic, listener=Listener())
    @stream.publisher(out)
    async def handle(
        order: Order,
        message: KafkaMessage,
        consumer: Consumer,
        db: Annotated[str, Depends(session)],
        tenant: Annotated[str, Header()],
        region: Annotated[str, Context()],
    ):
        assert isinstance(consumer, AIOKafkaConsumer)
        assert ("binary", b"\xff") in message.raw_message.headers
        await message.ack()
        if RetryLater not in events:
            raise RetryLater
        return [order.id, db, tenant, region, message.raw_message.topic]

    async with streaming(stream):
        assert guard.ready
        (published,) = await broker.wait_for(out, 1)
        (reply,) = await broker.wait_for(replies, 1)

    assert not guard.alive
    assert json.loads(published.value) == [7, "db", "acme", "eu", broker.topic]
    assert reply.value == published.value and ("correlation_id", b"c1") in reply.headers
    assert events == ["open", "close", RetryLater, "open", "close", None]
    assert [partition.topic for partition in assigned] == [broker.topic]


@pytest.mark.apache
async def test_routers_and_patterns_share_one_guard_across_a_restart(broker):
    region, stream, guard, seen = (
        f"{broker.group}.region.eu",
        KafkaBroker(broker.bootstrap),
        broker.guard(),
        [],
    )
    router = KafkaRouter()
    await broker.create()
    await broker.create(region)

    @guarded(guard)
    @subscriber_of(router, broker, "in")
    async def prefixed(value: int):
        seen.append(value)

    @guarded(guard)
    @subscriber_of(stream, broker, pattern=f"{broker.group}.region.{{name}}")
    async def regional(value: int, name: Annotated[str, Path()]):
        seen.append(f"{name} {value}")

    stream.include_router(router, prefix=f"{broker.group}.")
    for turn in (1, 2):
        await broker.produce([turn])
        await broker.produce([turn], region)
        async with streaming(stream):
            await eventually(lambda: len(seen) == 2 * turn)  # noqa: B023

    assert Counter(seen) == Counter([1, 2, "eu 1", "eu 2"])


@pytest.mark.apache
async def test_no_log_holds_a_payload(broker, caplog):
    caplog.set_level(logging.DEBUG, "guard")
    caplog.set_level(logging.DEBUG, "service")
    await broker.create()
    await broker.produce([{"id": "secret"}, b"secret", {"id": 1}, {"id": 2}], headers=JSON)
    await broker.produce([{"id": "secret"}], headers=[("other", b"1")])
    stream = KafkaBroker(broker.bootstrap, logger=logging.getLogger("service"))
    guard = broker.guard()

    @guarded(guard)
    @subscriber_of(stream, broker, broker.topic)(filter=lambda m: "other" not in m.headers)
    async def handle(order: Order):
        if order.id == 1:
            raise KeyError("sec" + "ret")

    async with streaming(stream):
        letters = [json.loads(record.value) for record in await broker.wait_for(broker.dlt, 4)]

    kinds = {x["original_offset"]: x["failure_kind"] for x in letters}
    assert kinds == {0: "permanent", 1: "permanent", 2: "unexpected", 4: "permanent"}
    assert "Received" in caplog.text and "went to" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.apache
@pytest.mark.parametrize("signal", [StopConsume, StopApplication])
async def test_a_handler_that_stops_the_consumer_keeps_its_record(broker, signal):
    await broker.create()
    await broker.produce(range(5))
    stream, guard, seen = KafkaBroker(broker.bootstrap), broker.guard(), []
    app = FastStream(stream)

    @guarded(guard)
    @subscriber_of(stream, broker, broker.topic)
    async def handle(value: int):
        seen.append(value)
        if value == 2:
            raise signal

    async with app:
        await eventually(lambda: seen and not guard.alive)
        assert app._should_exit == (signal is StopApplication)

    assert seen == [0, 1, 2]
    assert await broker.committed() == {0: 2}


@pytest.mark.apache
async def test_a_crash_of_the_guard_ends_the_application(broker):
    await broker.create()
    stream, guard = KafkaBroker(broker.bootstrap), broker.guard()
    app = FastStream(stream)

    @guarded(guard)
    @subscriber_of(stream, broker, broker.topic)
    async def handle(value: int): ...

    async def die():
        raise ZeroDivisionError

    await app.start()
    wiring_of(guard).engine.supervisor.spawn(die())
    await eventually(lambda: app._should_exit)
    with pytest.RaisesGroup(ZeroDivisionError):
        await app.stop()
    await stream.stop()


@pytest.mark.apache
async def test_it_creates_topics_as_faststream_does_and_else_names_them(broker):
    async def handle(value: int): ...

    strict, guard = KafkaBroker(broker.bootstrap, allow_auto_create_topics=False), broker.guard()
    guarded(guard)(subscriber_of(strict, broker, broker.topic)(handle))
    with pytest.raises(StartupError, match="does not exist"):
        async with streaming(strict):
            pass

    stream, guard = KafkaBroker(broker.bootstrap), broker.guard()
    guarded(guard)(subscriber_of(stream, broker, broker.topic)(handle))
    async with streaming(stream):
        assert guard.ready


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        ("ack", ["succeeded"]),
        ("nack", ["transient", "transient"]),
        ("reject", ["permanent"]),
        (AckMessage, ["succeeded"]),
        (NackMessage, ["transient", "transient"]),
        (RejectMessage, ["permanent"]),
        (SkipMessage, ["skipped"]),
    ],
)
async def test_faststreams_own_verdicts_are_followed(guard, stream, action, expected):
    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int, message: KafkaMessage):
        if not isinstance(action, str):
            raise action
        await getattr(message, action)()

    assert await results(guard, stream, 1) == expected


@pytest.mark.parametrize("publish", [False, True])
async def test_an_error_that_a_middleware_swallows_still_counts(guard, publish):
    errors, reported = ExceptionMiddleware(), []
    errors.add_handler(ConnectionError, publish=publish)(lambda error: reported.append(error))
    stream = KafkaBroker("unused", middlewares=[errors])

    @guarded(guard, retry_on=ConnectionError)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int):
        raise ConnectionError

    assert await results(guard, stream, 1) == ["transient", "transient"]
    assert len(reported) == 2


@pytest.mark.parametrize("hook", ["on_receive", "consume_scope", "after_processed"])
async def test_a_middlewares_error_that_another_swallows_still_counts(guard, hook):
    class Failing(BaseMiddleware): ...

    async def fail(*_):
        raise KeyError

    setattr(Failing, hook, fail)
    errors = ExceptionMiddleware({KeyError: lambda error: None})
    stream = KafkaBroker("unused", middlewares=[errors, Failing])

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int): ...

    assert await results(guard, stream, 1) == ["unexpected"]


@pytest.mark.apache
async def test_a_publisher_that_fails_is_a_failed_attempt(broker):
    await broker.create()
    await broker.create(out := f"{broker.topic}.out", settings={"max.message.bytes": "100"})
    await broker.produce([1000])
    errors = ExceptionMiddleware({Exception: lambda error: None})
    stream, guard = KafkaBroker(broker.bootstrap, middlewares=[errors]), broker.guard()

    @guarded(guard)
    @subscriber_of(stream, broker, broker.topic)
    @stream.publisher(out)
    async def handle(size: int):
        return "x" * size

    async with streaming(stream):
        (letter,) = await broker.wait_for(broker.dlt, 1)

    assert json.loads(letter.value)["failure_type"].endswith("MessageSizeTooLargeError")


async def test_a_middlewares_nack_is_no_success(guard):
    class Refusing(BaseMiddleware):
        async def consume_scope(self, call_next, msg):
            await msg.nack()

    stream = KafkaBroker("unused", middlewares=[Refusing])

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int): ...

    assert await results(guard, stream, 1) == ["transient", "transient"]


@pytest.mark.apache
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_the_router_for_fastapi_is_guarded_alike(broker):
    from faststream.kafka.fastapi import KafkaRouter as FastAPIRouter  # It warns when imported.

    await broker.create()
    await broker.produce([{"id": "seven"}, {"id": 7}])
    router, guard, seen = FastAPIRouter(broker.bootstrap), broker.guard(), []

    @guarded(guard)
    @subscriber_of(router, broker, broker.topic)
    async def handle(order: Order, db: Annotated[str, fastapi.Depends(lambda: "db")]):
        seen.append((order.id, db))

    app = fastapi.FastAPI()
    app.include_router(router)
    async with app.router.lifespan_context(app):
        (letter,) = await broker.wait_for(broker.dlt, 1)
        await eventually(lambda: seen)

    assert json.loads(letter.value)["failure_kind"] == "permanent"
    assert seen == [(7, "db")]


async def test_a_middleware_may_retry_or_translate_an_error(guard):
    class Twice(BaseMiddleware):
        async def consume_scope(self, call_next, msg):
            try:
                return await call_next(msg)
            except ConnectionError:
                return await call_next(msg)
            except KeyError as error:
                raise Skip from error

    stream, errors = KafkaBroker("unused", middlewares=[Twice]), [ConnectionError, KeyError]

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int):
        if errors:
            raise errors.pop()

    assert await results(guard, stream, 1) == ["skipped"]
    assert await results(guard, stream, 1) == ["succeeded"]


async def test_only_the_messages_own_validation_is_permanent(guard, stream):
    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(id: int, cents: int):
        Order.model_validate_json("an error page from a dependency")

    assert await results(guard, stream, {"id": 1}) == ["permanent"]
    assert await results(guard, stream, 1) == ["permanent"]
    assert await results(guard, stream, b"\xff", headers=JSON) == ["permanent"]
    assert await results(guard, stream, {"id": 1, "cents": 1}) == ["unexpected"]


async def test_the_manuals_decoder_keeps_every_digit(guard, stream):
    seen = []

    async def exactly(message):
        return json.loads(message.body, parse_float=Decimal)

    @guarded(guard)
    @stream.subscriber("orders", decoder=exactly, **SAFE)
    async def handle(id: int, amount: Decimal):
        seen.append(str(amount))

    await results(guard, stream, b'{"id": 1, "amount": 99999999999999.99}')

    assert seen == ["99999999999999.99"]


async def test_a_bad_deploy_is_no_bad_message(guard, stream):
    pool = None

    @apply_types
    async def read_answer(cents: int): ...

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(
        order: Order,
        tenant: Annotated[int, Header()],
        region: Annotated[str, Context()],
        db: Annotated[str, Depends(lambda: pool)],
    ):
        await read_answer("an error page from a dependency")

    async def result(headers=(("tenant", "1"),)):
        return await results(guard, stream, {"id": 1}, headers=headers)

    stream.context.set_global("region", "eu")
    assert await result() == ["unexpected"]
    pool = "db"
    assert await result() == ["unexpected"]
    assert await result(headers=()) == await result({"tenant": "x"}) == ["permanent"]
    stream.context.reset_global("region")
    assert await result() == ["unexpected"]


async def test_a_dependency_that_the_handler_calls_itself_is_its_own_code(guard, stream):
    @apply_types
    async def account(id: int):
        return id

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(cents: int, found: Annotated[int, Depends(account)]):
        await account("an error page from a dependency")

    assert await results(guard, stream, {"id": "x", "cents": 1}) == ["permanent"]
    assert await results(guard, stream, {"id": 1, "cents": 1}) == ["unexpected"]


async def test_a_dependencys_own_validation_does_not_blame_the_message(guard, stream):
    def customer():
        return Order.model_validate_json("an error page from a dependency")

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    def handle(value: int, found: Annotated[Order, Depends(customer)]): ...

    assert await results(guard, stream, 1) == ["unexpected"]


async def test_a_dead_letter_quotes_no_injected_value(guard, stream):
    def token(id: int):
        return "hunter" + "2"

    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(cents: int, token: Annotated[str, Depends(token)]): ...

    async with TestKafkaBroker(stream):
        letter = (await deliver(guard, "orders", {"id": 1})).dead_letter

    assert (letter.kind, letter.reason) == ("permanent", "cents: Field required")
    assert b"hunter2" not in letter.value
    assert await results(guard, stream, {"id": "x", "cents": 1}) == ["permanent"]


async def test_a_timeout_cancels_the_handler(guard, stream):
    @guarded(guard, timeout=0.05)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int):
        await asyncio.sleep(60)

    assert await results(guard, stream, 1) == ["transient", "transient"]


async def test_existing_tests_on_faststreams_test_broker_still_work(guard, stream):
    @guarded(guard)
    @stream.subscriber("orders", **SAFE)
    async def handle(value: int):
        return 1 / value

    async with TestKafkaBroker(stream):
        await stream.publish(1, "orders")
        handle.mock.assert_called_once_with(1)
        with pytest.raises(ZeroDivisionError):
            await stream.publish(0, "orders")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        *(
            (SAFE | {"ack_policy": policy}, "pass ack_policy=AckPolicy.MANUAL")
            for policy in AckPolicy
            if policy is not AckPolicy.MANUAL
        ),
        ({"group_id": "billing"}, "pass ack_policy=AckPolicy.MANUAL"),
        (SAFE | {"group_id": "other"}, "its group is 'other': pass group_id='billing'"),
        (SAFE | {"batch": True}, "remove batch=True"),
        (SAFE | {"max_workers": 2}, "remove max_workers"),
        (SAFE | {"value_deserializer": bytes.decode}, "remove key_deserializer and value_des"),
        (SAFE | {"key_deserializer": bytes.decode}, "remove key_deserializer and value_des"),
        (SAFE | {"partitions": [TopicPartition("orders", 0)]}, "assigned by hand"),
    ],
)
@pytest.mark.filterwarnings("ignore:AckPolicy")
def test_a_setting_that_loses_records_is_refused(guard, stream, settings, advice):
    async def handle(value: int): ...

    topics = () if "partitions" in settings else ("orders",)
    with pytest.raises(ConfigError, match=f"cannot take the subscriber handle: .*{advice}"):
        guarded(guard)(stream.subscriber(*topics, **settings)(handle))


async def test_other_mistakes_are_named(guard, stream):
    async def handle(value: int): ...

    def subscriber(topic, on=stream, **settings):
        return on.subscriber(topic, **SAFE | settings)(handle)

    with pytest.raises(ConfigError, match="pass the Guard"):
        guarded(handle)
    with pytest.raises(ConfigError, match=r"above @broker\.subscriber"):
        guarded(guard)(handle)
    with pytest.raises(ConfigError, match=r"KafkaBroker of faststream\.kafka"):
        guarded(guard)(RedisBroker("redis://unused").subscriber("orders")(handle))
    with pytest.raises(ConfigError, match="remove the guard's decode="):
        guarded(guard, decode=bytes.decode)(subscriber("a"))
    with pytest.raises(ConfigError, match="no option retry_if"):
        guarded(guard, retry_if=OSError)(subscriber("b"))
    first = guarded(guard)(subscriber("c"))
    with pytest.raises(ConfigError, match="guarded already"):
        guarded(guard)(first)
    with pytest.raises(ConfigError, match="disagree on auto_offset_reset"):
        guarded(guard)(subscriber("d", auto_offset_reset="earliest"))
    with pytest.raises(ConfigError, match="run the FastStream application"):
        await guard.run()
    with pytest.raises(ConfigError, match="run the FastStream application"):
        await guard.__aenter__()
    guarded(guard)(subscriber("e", KafkaRouter()))
    with pytest.raises(ConfigError, match="include their routers"):
        await first._subscribers[0].start()
