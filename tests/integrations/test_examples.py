"""Runs each example on Apache Kafka. The quickstart is run from an install, in test_install.py."""

import json
import re
import signal
import sqlite3
import threading
from collections import Counter
from contextlib import closing
from unittest import mock

import httpx
import psycopg
import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from redis.asyncio import Redis

from guard.app import wiring_of
from guard.testing import deliver, rewired, simulate
from tests.debugging.support import line_of, places_in, sentry
from tests.integrations.programs import EXAMPLES, PYTHON, ROOT, finished, serving
from tests.support import eventually


def all_committed(broker, count):
    async def committed():
        return await broker.committed() == {0: count}

    return eventually(committed)


@pytest.mark.apache
async def test_settlement(broker, redis_url, load, http):
    calls = Counter()

    def answer(path, body):
        calls[order := int(path.rpartition("/")[2])] += 1
        return (200 if calls[order] >= order else 404), None

    http.answer = answer
    guard = load("settlement", LEDGER=http.url).guard
    await broker.produce([{"id": n, "day": "2030-01-31", "cents": 1} for n in (1, 2, 3, 4)])
    with rewired(guard, kafka=broker.bootstrap, redis=redis_url, speed=1000):
        async with guard:
            (letter,) = await broker.wait_for(broker.dlt, 1)
            await eventually(lambda: calls == {1: 1, 2: 2, 3: 3, 4: 3})

    envelope = json.loads(letter.value)
    assert (envelope["original_offset"], envelope["failure_kind"]) == (3, "not_ready")


@pytest.mark.apache
async def test_the_settlements_own_tests(broker, copy, tmp_path):
    copy("settlement")
    copy("test_settlement")
    command = PYTHON, "-m", "pytest", "-o", "asyncio_mode=auto"
    kafka = {"GUARD_TEST_KAFKA": broker.bootstrap}
    assert "4 passed" in await finished(*command, folder=tmp_path, **kafka)


@pytest.mark.apache
@pytest.mark.usefixtures("patient_redis")
async def test_payments(broker, redis_url, load, http):
    statuses = {
        "good": [201],
        "refused": [400],
        "busy": [429, 429, 429, 201],
        "flaky": [503, 503, 201],
        "broken": [503, 503, 503],
        "last": [201],
    }
    http.answer = lambda path, payment: (statuses[payment["id"]].pop(0), "declined")
    guard = load("payments", PAYMENT_API=http.url).guard
    ids = ["good", "good", "refused", "busy", "flaky", "broken", "last"]
    await broker.produce([{"id": id, "cents": 1} for id in ids], key=lambda p: p["id"].encode())
    with rewired(guard, kafka=broker.bootstrap, redis=redis_url, speed=10):
        async with guard:
            await all_committed(broker, len(ids))

    assert not any(statuses.values())
    letters = await broker.read(f"{broker.topic}.DLT")
    kinds = [(json.loads(x.value)["id"], dict(x.headers)["guard-failure-kind"]) for x in letters]
    assert kinds == [("refused", b"permanent"), ("broken", b"transient")]


@pytest.mark.apache
async def test_webhooks(broker, redis_url, load, http):
    statuses, delivered = {"/acme": 503, "/globex": 429}, []

    def answer(path, data):
        status = 422 if data["n"] == 29 else statuses.get(path, 200)
        if status == 200:
            delivered.append(data["n"])
        return status, None

    http.answer = answer
    example = load("webhooks")
    guard, merchants = example.guard, list(example.ENDPOINTS)
    example.ENDPOINTS.update({merchant: f"{http.url}/{merchant}" for merchant in merchants})
    events = [{"id": str(n), "merchant": merchants[n % 3], "data": {"n": n}} for n in range(30)]
    events.append({"id": "30", "merchant": "nobody"})
    await broker.produce(events, key=lambda event: event["merchant"].encode())

    def in_trouble():
        return {s.key: s.state for s in guard.status().downstreams["partners"].scopes}

    with rewired(guard, kafka=broker.bootstrap, redis=redis_url, speed=50):
        async with guard:
            await eventually(lambda: delivered == list(range(2, 29, 3)))
            await eventually(lambda: in_trouble() == {"acme": "failing", "globex": "throttled"})
            statuses.clear()
            await eventually(lambda: len(delivered) >= 29)
            await all_committed(broker, len(events))

    assert sorted(delivered) == list(range(29))
    letters = [json.loads(letter.value) for letter in await broker.read(f"{broker.topic}.DLT")]
    assert sorted(letter["original_offset"] for letter in letters) == [29, 30]


@pytest.mark.apache
async def test_webhooks_outlast_a_merchants_long_outage(broker, load):
    example, delivered = load("webhooks"), []

    def answer(request):
        if 30 < sim.now < 1800:
            return httpx.Response(503)
        delivered.append(int(request.headers["Webhook-Id"]))
        return httpx.Response(200)

    example.client = httpx.AsyncClient(transport=httpx.MockTransport(answer))
    events = [{"id": str(n), "merchant": "acme"} for n in range(20)]
    async with simulate(example.guard) as sim:
        sim.stream(broker.topic, events, per_second=0.1, key=lambda event: event["merchant"])
        await sim.drain()

    assert delivered == list(range(20))


@pytest.mark.apache
async def test_tracing(broker, load):
    example, exporter = load("tracing"), InMemorySpanExporter()
    example.provider.add_span_processor(SimpleSpanProcessor(exporter))
    parent = f"00-{0xABC:032x}-{0xDEF:016x}-01"
    await deliver(example.guard, broker.topic, "x", headers={"traceparent": parent})
    example.provider.shutdown()

    spans = exporter.get_finished_spans()
    assert {(span.context.trace_id, span.parent.span_id) for span in spans} == {(0xABC, 0xDEF)}
    assert [span.status.description for span in spans] == ["guard.RetryLater", None]


@pytest.mark.apache
async def test_error_tracking(broker, load):
    with mock.patch("sentry_sdk.init") as init:
        example = load("error_tracking")
    with sentry(**init.call_args.kwargs) as events:
        async with simulate(example.guard) as sim:
            sim.stream(broker.topic, ["one", "1.5"] * 5, per_second=1)
            await sim.drain()

    assert len(sim.dead_letters) == 5 and 1 <= len(events) <= 2
    assert "'vars'" not in str(events)
    assert places_in(events[0])[-1] == line_of(example.invoice, "Decimal")


@pytest.mark.apache
async def test_inbox(broker, load, tmp_path):
    guard = load("inbox", DATABASE=str(tmp_path / "db")).guard
    deposits = [{"id": id, "account": "a", "cents": 100} for id in "xyx"]
    # Too large for the balance, so it fails after the claim, which must be rolled back.
    failed = await deliver(guard, broker.topic, deposits[0] | {"cents": 10**30})
    await broker.produce(deposits)
    async with guard:
        await all_committed(broker, 3)

    assert failed.outcome == "dead_lettered"
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        assert db.execute("SELECT * FROM balances").fetchall() == [("a", 200)]


@pytest.mark.apache
async def test_blocking_client(broker, load, http):
    # Neither request is answered before the other has come.
    both, sent = threading.Barrier(2), []

    def answer(path, body):
        both.wait(30)
        sent.append(path)
        return 200, None

    http.answer = answer
    guard = load("blocking_client", MAIL_API=http.url).guard
    await broker.produce([{"id": n, "email": "a@example.com"} for n in (1, 2)])
    async with guard:
        await all_committed(broker, 2)

    assert sorted(sent) == ["/receipts/1", "/receipts/2"]


@pytest.mark.apache
async def test_bulk_insert(broker, load, postgres_url):
    guard = load("bulk_insert", DATABASE=postgres_url).guard
    await broker.produce([{"id": n, "page": "x" * (201 if n == 700 else 5)} for n in range(1200)])
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute(re.search("CREATE TABLE .*", (EXAMPLES / "bulk_insert.py").read_text())[0])
        async with guard:
            await all_committed(broker, 1200)
        stored = {number for (number,) in db.execute("SELECT id FROM clicks")}

    assert stored == set(range(1200)) - {700}
    letters = [json.loads(letter.value) for letter in await broker.read(f"{broker.topic}.dlt")]
    assert [letter["original_offset"] for letter in letters] == [700]


@pytest.mark.apache
async def test_own_consumer(broker, copy, tmp_path):
    await broker.produce([b"a", b"b"])
    async with serving(PYTHON, copy("own_consumer"), folder=tmp_path, stop=signal.SIGINT) as prints:
        await prints("settled offset 1")

    assert await broker.committed() == {0: 2}


@pytest.mark.apache
async def test_faststream_app(broker, copy, tmp_path):
    await broker.create(out := f"{broker.topic}.out")
    await broker.produce([{"id": 7}])
    copy("faststream_app")
    command = PYTHON, "-m", "faststream", "run", "faststream_app:app"
    async with serving(*command, folder=tmp_path) as prints:
        await prints("settled order 7")
        await prints("started successfully")

    assert [json.loads(record.value) for record in await broker.read(out)] == [{"id": 7}]
    assert await broker.committed() == {0: 1}


@pytest.mark.apache
async def test_fastapi_app_under_uvicorn(broker, copy, tmp_path):
    await broker.produce([{"id": 7}])
    copy("fastapi_app")
    command = PYTHON, "-m", "uvicorn", "fastapi_app:app", "--port", "0"
    async with serving(*command, folder=tmp_path, stop=signal.SIGINT) as prints:
        await prints("settled order 7")
        url = re.search(r"http://\S+", await prints("Press CTRL+C"))[0]
        async with httpx.AsyncClient(base_url=url, timeout=60) as client:
            assert (await client.get("/readyz")).status_code == 200
            metrics = (await client.get("/metrics")).text

    assert re.search(r'guard_records_total\{.*outcome="succeeded".*\} 1', metrics)
    assert await broker.committed() == {0: 1}


@pytest.mark.apache
async def test_fastapi_probes_tell_a_pause_from_a_crash(broker, redis_url, load):
    example = load("fastapi_app")
    client = httpx.AsyncClient(transport=httpx.ASGITransport(example.app), base_url="http://app")
    async with Redis.from_url(redis_url) as redis:
        await redis.hset(f"guard:{{{broker.group}}}:settings", "paused", "true")

    async def probes():
        return [(await client.get(path)).status_code for path in ("/healthz", "/readyz")]

    async def die():
        raise ZeroDivisionError

    assert await probes() == [503, 503]
    with pytest.raises(ZeroDivisionError):
        async with example.lifespan(example.app):
            await eventually(lambda: example.guard.status().downstreams[broker.topic].paused)
            assert await probes() == [200, 200]
            wiring_of(example.guard).engine.supervisor.spawn(die())
            await eventually(lambda: not example.guard.alive)
            assert await probes() == [503, 503]


@pytest.mark.parametrize(
    "page", ["integrations", "deduplication", "testing", "blocking", "recipes"]
)
def test_the_python_in_the_docs_is_from_the_examples(page):
    examples = [path.read_text() for path in EXAMPLES.glob("*.py")]
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        paragraphs = [part.strip() for part in block.split("\n\n")]
        assert any(all(part in example for part in paragraphs) for example in examples), block
