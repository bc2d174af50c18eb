"""librdkafka's mock cluster, which speaks Kafka's protocol and needs no Java."""

from guard.testing.servers.errors import missing_extra
from guard.testing.servers.server import Server


class EmbeddedKafka(Server):
    """A stand-in for Kafka that runs inside this process and starts in milliseconds.

    It creates topics on demand with four partitions and keeps about 5 MiB of each. It cannot
    create or configure topics on request, and it is no proof of how a group rebalances.
    """

    bootstrap: str

    def _launch(self) -> None:
        try:
            from confluent_kafka import Producer
        except ImportError as error:
            raise missing_extra("confluent-kafka", "EmbeddedKafka") from error

        # The cluster lives as long as the client that hosts it. The level hides its start notice.
        host = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        self._resources.callback(host.close)
        (broker,) = host.list_topics(timeout=30).brokers.values()
        self.bootstrap = f"{broker.host}:{broker.port}"
