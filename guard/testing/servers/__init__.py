"""Real Kafka and Redis servers on loopback, with no Docker and no root.

Each is a context manager that leaves no process and no data behind::

    with ApacheKafka() as kafka, RedisServer() as redis:
        print(kafka.bootstrap, redis.url)
"""

from guard.testing.servers.apache_kafka import ApacheKafka
from guard.testing.servers.embedded_kafka import EmbeddedKafka
from guard.testing.servers.errors import ServerError, Unavailable
from guard.testing.servers.programs import Program
from guard.testing.servers.redis_groups import RedisCluster, RedisSentinel
from guard.testing.servers.redis_server import RedisServer

__all__ = [
    "ApacheKafka",
    "EmbeddedKafka",
    "Program",
    "RedisCluster",
    "RedisSentinel",
    "RedisServer",
    "ServerError",
    "Unavailable",
]
