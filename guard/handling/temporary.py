"""`retry_on=temporary`: the errors of common clients that pass by themselves.

Classes are known by name, so no client is imported. The row of an error's nearest class decides.
"""

import errno
from collections.abc import Callable, Mapping
from typing import Any

from guard.api.errors import Throttled

Verdict = bool | Throttled

_NO_ROUTE = (errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN)
_SQL_STATES = (
    "08",  # The connection has failed.
    "25006",  # A write has reached a standby, as after a failover.
    *("25P03", "25P04", "55P03", "57014", "57P05"),  # Timeouts.
    *("40001", "40P01"),  # It has lost to another transaction.
    "53",  # The server lacks connections, memory or disk.
    *("57P01", "57P02", "57P03"),  # The server is stopping or starting.
)
# AWS says these with the status 400 or 503, in place of 429.
_AWS_THROTTLES = (
    "Throttl",
    "SlowDown",
    "TooManyRequests",
    "RequestLimitExceeded",
    "ThroughputExceeded",
)


def temporary(error: BaseException) -> bool:
    """For `retry_on`: lost connections, timeouts, 408, 5xx, deadlocks and exhausted pools.

    There, a 429 or a 503 with `Retry-After` also pauses the calls, as `Throttled` does.
    """
    return bool(verdict(error))


def verdict(error: BaseException | None) -> Verdict:
    for kind in type(error).__mro__:
        row = _TABLE.get(kind.__module__.partition(".")[0], {}).get(kind.__name__)
        if row is not None:
            try:
                return row if isinstance(row, bool) else row(error)
            except Exception:  # Made by hand, without the response or the code.
                return False
    return False


def _http(status: int, headers: Mapping[str, str] | None = None) -> Verdict:
    after = headers.get("retry-after") if headers else None
    if status == 429 or (status == 503 and after is not None):
        return Throttled(after)
    return status == 408 or 500 <= status < 600


def _response(error: Any) -> Verdict:
    return _http(error.response.status_code, error.response.headers)


def _aws(error: Any) -> Verdict:
    code = error.response.get("Error", {}).get("Code") or ""
    answer = error.response.get("ResponseMetadata", {})
    if any(part in code for part in _AWS_THROTTLES):
        return _http(429, answer.get("HTTPHeaders"))
    timed_out = code.startswith("RequestTimeout")
    return timed_out or _http(answer["HTTPStatusCode"], answer.get("HTTPHeaders"))


def _sql_state(error: Any) -> Verdict:
    return bool(error.sqlstate and error.sqlstate.startswith(_SQL_STATES))


def _os_error(error: Any) -> Verdict:
    # asyncio joins the errors of a name's several addresses into one that has no number.
    return error.errno in _NO_ROUTE or str(error).startswith("Multiple exceptions: ")


def _cause(error: Any) -> Verdict:
    return verdict(error.__cause__)


_HTTPX: dict[str, bool | Callable[[Any], Verdict]] = {
    "NetworkError": True,
    "TimeoutException": True,
    "RemoteProtocolError": True,
    "HTTPStatusError": _response,
    "ProxyError": lambda error: _http(int(str(error)[:3])),  # Its text is a proxy's status line.
}
_TABLE: dict[str, dict[str, bool | Callable[[Any], Verdict]]] = {
    "builtins": {"ConnectionError": True, "TimeoutError": True, "OSError": _os_error},
    "socket": {"gaierror": True},
    "ssl": {"SSLEOFError": True, "SSLZeroReturnError": True},
    "urllib": {
        "HTTPError": lambda error: _http(error.code, error.headers),
        "URLError": lambda error: verdict(error.reason),
    },
    "http": {"IncompleteRead": True},
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "aiohttp": {
        "ClientConnectionError": True,
        "ClientPayloadError": True,
        "ClientResponseError": lambda error: _http(error.status, error.headers),
    },
    "requests": {
        "ConnectionError": True,
        "Timeout": True,
        "ChunkedEncodingError": True,
        "RetryError": True,
        "HTTPError": _response,
    },
    "botocore": {
        "ConnectionError": True,
        "HTTPClientError": True,
        "IncompleteReadError": True,
        "ClientError": _aws,
    },
    "psycopg": {
        # libpq gives no code when it cannot connect, and neither does the pool.
        "OperationalError": lambda error: error.sqlstate is None or _sql_state(error),
        "Error": _sql_state,
    },
    "asyncpg": {
        "PostgresError": _sql_state,
        "InterfaceError": lambda error: "connection is closed" in str(error),
    },
    "redis": {
        "AuthenticationError": False,
        "AuthorizationError": False,
        "ConnectionError": True,
        "TimeoutError": True,
        "ReadOnlyError": True,
        "ClusterDownError": True,
        "TryAgainError": True,
        "SlotNotCoveredError": True,
        "RedisClusterException": _cause,  # Around the error of the last node that it tried.
    },
    "sqlalchemy": {
        "TimeoutError": True,
        "DBAPIError": lambda error: error.connection_invalidated or verdict(error.orig),
        "Error": _cause,  # Its adapter's, around asyncpg's.
    },
    "django": {"Error": _cause},
    "aiokafka": {"KafkaTimeoutError": True, "KafkaError": lambda error: bool(error.retriable)},
    "confluent_kafka": {"SchemaRegistryError": lambda error: _http(error.http_status_code)},
}
