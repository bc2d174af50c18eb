"""Local Kafka and Redis for pytest. In conftest.py: `pytest_plugins = ["guard.testing.fixtures"]`.

Set GUARD_TEST_KAFKA=host:port to use a broker that is already running.
"""

import os
from collections.abc import Iterator

import pytest

from guard.testing.local_kafka import LocalKafka
from guard.testing.servers import ApacheKafka, RedisServer


@pytest.fixture(scope="session")
def _guard_bootstrap() -> Iterator[str]:
    if running := os.environ.get("GUARD_TEST_KAFKA"):
        yield running
    else:
        with ApacheKafka() as server:
            yield server.bootstrap


@pytest.fixture
def guard_kafka(_guard_bootstrap: str) -> LocalKafka:
    """Apache Kafka, started once for the session. `read` sees only this test's records."""
    return LocalKafka(_guard_bootstrap)


@pytest.fixture
def guard_redis() -> Iterator[str]:
    """The URL of an empty Redis of this test's own."""
    with RedisServer() as server:
        yield server.url
