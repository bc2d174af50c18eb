"""`retry_on=temporary`, on errors that the real clients raise against local servers."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import urllib.request

import aiohttp
import asyncpg
import botocore.config
import botocore.session
import httpx
import psycopg
import psycopg_pool
import pytest
import redis
import requests
import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

from guard import Batch, ConfigError, Throttled, temporary
from guard.testing import simulate
from tests.commits.support import TOPIC, guarded
from tests.test_handler import handler

AWS = botocore.session.Session()


def meaning(error, **options):
    """The kind of failure, or for how long it throttles."""
    outcome = handler(**{"retry_on": temporary} | options).classify(error)
    return outcome.after if isinstance(outcome, Throttled) else outcome.kind


async def of(call, *arguments):
    with pytest.raises(Exception) as raised:
        if asyncio.iscoroutine(result := await asyncio.to_thread(call, *arguments)):
            await result
    return meaning(raised.value)


async def by_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout) as client:
        (await client.get(url)).raise_for_status()


async def by_aiohttp(url, timeout):
    async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(timeout)) as response:
        response.raise_for_status()
        await response.read()


def by_requests(url, timeout):
    requests.get(url, timeout=timeout).raise_for_status()


def by_urllib(url, timeout):
    urllib.request.urlopen(url, timeout=timeout).read()


def by_botocore(url, timeout):
    # Given keys, a region and a mode of defaults, it asks no address but this one.
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    once = {"total_max_attempts": 1}
    config = botocore.config.Config(read_timeout=timeout, retries=once, defaults_mode="legacy")
    client = AWS.create_client("kinesis", "eu-west-1", endpoint_url=url, config=config, **keys)
    client.list_streams()


@pytest.mark.parametrize("call", [by_httpx, by_aiohttp, by_requests, by_urllib, by_botocore])
async def test_http_clients(call, http, refusing):
    async def after(*answer):
        http.answer = lambda *_: answer or None
        return await of(call, http.url, 60)

    for status in (408, 500, 502, 503, 504):
        assert await after(status, {}) == "transient", status
    for status in (400, 401, 403, 404, 409, 422):
        assert await after(status, {}, ("Retry-After", "7")) == "unexpected", status
    assert await after(429, {}) == 1
    assert await after(429, {}, ("Retry-After", "7")) == 7
    assert await after(503, {}, ("retry-after", "7")) == 7
    assert await after() == "transient"
    assert await after(200, {}, ("Content-Length", "99")) == "transient"
    assert await of(call, f"http://127.0.0.1:{refusing}", 60) == "transient"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert await of(call, f"http://127.0.0.1:{silent.getsockname()[1]}", 0.05) == "transient"
    assert await of(call, "no address", 60) == "unexpected"


@pytest.mark.parametrize("call", [by_httpx, by_aiohttp, by_requests, by_urllib, by_botocore])
async def test_a_server_that_hangs_up_in_the_tls_handshake(call):
    async def hang_up(reader, writer):
        await reader.read(2**16)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert await of(call, url, 60) == "transient"


@pytest.mark.parametrize(("status", "expected"), [(503, "transient"), (407, "unexpected")])
async def test_a_proxy_that_makes_no_tunnel(http, refusing, status, expected):
    http.answer = lambda *_: (status, {})

    with httpx.Client(proxy=http.url) as client:
        assert await of(client.get, f"https://127.0.0.1:{refusing}") == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("ThrottlingException", 1),
        ("ProvisionedThroughputExceededException", 1),
        ("RequestTimeout", "transient"),
        ("ValidationException", "unexpected"),
    ],
)
async def test_aws_says_it_with_400(http, code, expected):
    http.answer = lambda *_: (400, {"__type": code})

    assert await of(by_botocore, http.url, 60) == expected


def by_psycopg(url, *statements):
    with psycopg.connect(url, autocommit=True) as db:
        for statement in statements:
            db.execute(statement)


async def by_asyncpg(url, *statements):
    db = await asyncpg.connect(url)
    try:
        for statement in statements:
            await db.execute(statement)
    finally:
        db.terminate()


def by_sqlalchemy(url, *statements):
    url = url.replace("://", "+psycopg://")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as db:
        for statement in statements:
            db.exec_driver_sql(statement)


async def by_async_sqlalchemy(url, *statements):
    engine = create_async_engine(url.replace("://", "+asyncpg://"), poolclass=sqlalchemy.NullPool)
    async with engine.connect() as db:
        for statement in statements:
            await db.exec_driver_sql(statement)


def by_django(url, *statements):
    from django.db import connection, connections

    connections.settings["default"]["PORT"] = sqlalchemy.make_url(url).port
    with contextlib.closing(connection), connection.cursor() as db:
        for statement in statements:
            db.execute(statement)


@pytest.mark.usefixtures("django")
@pytest.mark.parametrize(
    "call", [by_psycopg, by_asyncpg, by_sqlalchemy, by_async_sqlalchemy, by_django]
)
async def test_postgres_clients(call, postgres_url, refusing):
    url = postgres_url
    by_psycopg(url, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")

    assert await of(call, f"postgresql://guard@127.0.0.1:{refusing}/db") == "transient"
    assert await of(call, url, "SELECT pg_terminate_backend(pg_backend_pid())") == "transient"
    assert await of(call, url, "SET statement_timeout = 50", "SELECT pg_sleep(60)") == "transient"
    too_long = "SELECT repeat('x', 2000000000)"
    for bad in ("INSERT INTO t VALUES (1)", "SELECT 1 / 0", "SELECT * FROM missing", too_long):
        assert await of(call, url, bad) == "unexpected", bad

    with psycopg.connect(url, autocommit=True) as other:
        locks = "SELECT pg_advisory_lock(1)", "SELECT pg_advisory_lock(2)"
        other.execute(f"SET deadlock_timeout = '1h'; {locks[1]}")
        assert await of(call, url, "SET lock_timeout = 10", locks[1]) == "transient"
        # The other waits for lock 1 once the client has it, and the client then asks for lock 2.
        until = "DO $$ BEGIN WHILE NOT EXISTS ({}) LOOP PERFORM pg_sleep(0.01); END LOOP; END $$"
        first = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = 1"
        crossing = asyncio.create_task(
            asyncio.to_thread(other.execute, f"{until.format(first)}; {locks[0]}")
        )
        waiting = until.format(f"{first} AND NOT granted")
        statements = "SET deadlock_timeout = 10", locks[0], waiting, locks[1]
        assert await of(call, url, *statements) == "transient"
        await crossing
        other.execute("SELECT pg_advisory_unlock_all()")


async def test_exhausted_pools_and_closed_connections(postgres_url):
    with psycopg_pool.ConnectionPool(postgres_url, min_size=1) as pool, pool.connection():
        assert await of(pool.getconn, 0.01) == "transient"
    url = postgres_url.replace("://", "+psycopg://")
    engine = sqlalchemy.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=0.01)
    with engine.connect():
        assert await of(engine.connect) == "transient"
    engine.dispose()
    async with asyncpg.create_pool(postgres_url, min_size=1, max_size=1) as pool, pool.acquire():
        assert await of(lambda: pool.acquire(timeout=0.01).__aenter__()) == "transient"
    db = await asyncpg.connect(postgres_url)
    assert await of(db.fetch, "SELECT $1::int", "text") == "unexpected"
    assert await of(db.fetch, "SELECT pg_terminate_backend(pg_backend_pid())") == "transient"
    assert await of(db.fetch, "SELECT 1") == "transient"


async def test_redis(own_redis, refusing):
    def client(url=own_redis.url, **options):
        return redis.Redis.from_url(url, **options)

    assert await of(client(f"redis://127.0.0.1:{refusing}").ping) == "transient"
    assert await of(redis.RedisCluster, "127.0.0.1", refusing) == "transient"
    assert await of(redis.RedisCluster.from_url, own_redis.url) == "unexpected"  # It is no cluster.
    assert await of(client(socket_timeout=0.05).blpop, "empty") == "transient"
    assert await of(client(username="nobody", password="wrong").ping) == "unexpected"
    assert await of(client().execute_command, "INCRBY", "key", "text") == "unexpected"
    full = client(max_connections=1)
    with contextlib.closing(full.pubsub()) as listening:
        listening.subscribe("news")
        assert await of(full.ping) == "transient"
    client().replicaof("127.0.0.1", refusing)
    assert await of(client().set, "key", 1) == "transient"


async def test_a_name_whose_addresses_all_refuse(refusing, monkeypatch):
    with socket.socket() as second:
        second.bind(("127.0.0.1", 0))
        addresses = ("127.0.0.1", refusing), second.getsockname()
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", each) for each in addresses]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)

        assert await of(by_asyncpg, f"postgresql://guard@localhost:{refusing}/db") == "transient"
    assert await of(open, "/no/such/file") == "unexpected"


def answered(status):
    request = httpx.Request("GET", "http://api")
    response = httpx.Response(status, headers={"Retry-After": "7"}, request=request)
    return httpx.HTTPStatusError("", request=request, response=response)


def test_it_combines_with_classes_and_predicates_and_yields_to_dead_letter_on():
    mixed = {"retry_on": (temporary, KeyError, lambda error: error.args == ("again",))}
    errors = KeyError(), ValueError("again"), answered(500), answered(429), answered(400)

    assert [meaning(e, **mixed) for e in errors] == [*["transient"] * 3, 7, "unexpected"]
    assert meaning(answered(429), dead_letter_on=httpx.HTTPError) == "permanent"
    assert meaning(answered(429), retry_on=httpx.HTTPError) == "transient"
    assert meaning(ExceptionGroup("", [answered(500), answered(429)])) == 7
    assert meaning(requests.HTTPError("with no response")) == "unexpected"
    with pytest.raises(ConfigError, match="retry_on"):
        handler(retry_on=(temporary, "TimeoutError"))


async def test_a_429_throttles_a_batch_and_only_the_block_that_it_leaves():
    errors = [answered(429)]

    async def handle(numbers: list[int]):
        async with api:
            if errors:
                raise errors.pop()

    guard = guarded(handle, batch=Batch(), retry_on=temporary)
    api = guard.downstream("api")
    async with simulate(guard) as sim:
        sim.send(TOPIC, 1)
        await sim.run("5s")
        paused = {name: [*each.paused] for name, each in sim.status().downstreams.items()}
        await sim.drain()

    assert paused == {"api": ["throttled"], TOPIC: []}
    assert [(c.result, c.attempt) for c in sim.calls] == [("throttled", 1), ("succeeded", 1)]


def test_it_imports_no_client():
    script = "import sys, guard; guard.temporary(OSError()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    clients = {"httpx", "aiohttp", "requests", "botocore", "psycopg", "asyncpg", "sqlalchemy"}
    assert (clients | {"django", "confluent_kafka"}).isdisjoint(loaded)
