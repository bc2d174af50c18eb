"""Apache Kafka in KRaft mode, each node both broker and controller."""

import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from guard.testing.servers.certificates import issue_certificates
from guard.testing.servers.kafka_jars import KAFKA_VERSION, kafka_classpath
from guard.testing.servers.ports import HOST
from guard.testing.servers.process import Process
from guard.testing.servers.programs import JAVA
from guard.testing.servers.server import Server

_START_TIMEOUT = 120
_STARTED = "Kafka Server started"
_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")

_JAVA_OPTIONS = (
    "-Xms128m",
    "-Xmx768m",
    # The optimising compiler and a parallel collector cost more than a short run earns back.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
)

_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
    "auto.create.topics.enable": False,
    # Groups form at once, and dead members and brokers are noticed in seconds.
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 6000,
    # Small, so that many topics and several brokers fit on a laptop.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
}


@dataclass(frozen=True)
class _Ports:
    client: int
    controller: int
    secure: int


class ApacheKafka(Server):
    """A real Kafka cluster. The first start downloads its jars, and Java if there is none.

    `settings` override the brokers' properties. Topics are not created on demand. With three or
    more brokers, topics default to three replicas of which two must be in sync, and the cluster
    works while most nodes are up.

    `sasl_ssl` adds `secure_bootstrap`, which takes `username` and `password` by PLAIN,
    SCRAM-SHA-256 or SCRAM-SHA-512 and has a certificate signed by `ca_file`.
    """

    bootstrap: str
    secure_bootstrap: str
    ca_file: str

    def __init__(
        self,
        brokers: int = 1,
        *,
        settings: Mapping[str, object] | None = None,
        sasl_ssl: bool = False,
        version: str = KAFKA_VERSION,
    ) -> None:
        if brokers < 1:
            raise ValueError(f"brokers must be at least 1, not {brokers}")
        super().__init__()
        self.username = "guard"
        self.password = secrets.token_hex(12)
        self._size = brokers
        self._overrides = dict(settings or {})
        self._sasl_ssl = sasl_ssl
        self._version = version
        self._brokers: list[Process] = []

    def kill(self, broker: int = 0) -> None:
        """SIGKILL the broker with this node id, counted from 0. Its data stays."""
        self._brokers[broker].kill()

    def restart(self, broker: int = 0) -> None:
        """Start a broker again on its old ports and data, and block until it takes clients."""
        self._brokers[broker].start()
        _wait_until_started(self._brokers[broker])

    def _launch(self) -> None:
        java = [str(JAVA.find()), *_JAVA_OPTIONS, "-cp", kafka_classpath(self._version)]
        folder = self._new_folder()
        nodes = [
            _Ports(self._new_port(), self._new_port(), self._new_port()) for _ in range(self._size)
        ]
        self.bootstrap = ",".join(f"{HOST}:{node.client}" for node in nodes)
        shared = _SETTINGS | _cluster_settings(nodes)
        if self._sasl_ssl:
            self.secure_bootstrap = ",".join(f"{HOST}:{node.secure}" for node in nodes)
            shared |= self._set_up_security(folder)

        configs = [folder / f"broker-{node_id}.properties" for node_id in range(self._size)]
        for node_id, config in enumerate(configs):
            own = self._node_settings(node_id, nodes[node_id], config.with_suffix(".data"))
            _write_properties(config, shared | own | self._overrides)
        self._format_storage(java, configs)
        self._brokers = [
            self._spawn(
                f"Kafka {config.stem}", [*java, "kafka.Kafka", config], config.with_suffix(".log")
            )
            for config in configs
        ]
        for broker in self._brokers:
            _wait_until_started(broker)

    def _node_settings(self, node_id: int, ports: _Ports, data: Path) -> dict[str, object]:
        listeners = f"PLAINTEXT://{HOST}:{ports.client}"
        if self._sasl_ssl:
            listeners += f",SECURE://{HOST}:{ports.secure}"
        return {
            "node.id": node_id,
            "log.dirs": data,
            "listeners": f"{listeners},CONTROLLER://{HOST}:{ports.controller}",
            "advertised.listeners": listeners,
        }

    def _set_up_security(self, folder: Path) -> dict[str, object]:
        files = issue_certificates(folder)
        self.ca_file = str(files.authority)
        keystore = folder / "keystore.pem"
        keystore.write_text(files.key.read_text() + files.certificate.read_text())
        plain = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        listener = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *_SCRAM]),
            "plain.sasl.jaas.config": f'{plain} user_{self.username}="{self.password}";',
            **{f"{mechanism.lower()}.sasl.jaas.config": scram for mechanism in _SCRAM},
        }
        return {f"listener.name.secure.{key}": value for key, value in listener.items()}

    def _format_storage(self, java: list[str], configs: list[Path]) -> None:
        command = [*java, "kafka.tools.StorageTool", "format"]
        command.append(f"--cluster-id={secrets.token_urlsafe(16)}")
        if self._sasl_ssl:
            user = f"[name={self.username},password={self.password}]"
            command += [f"--add-scram={mechanism}={user}" for mechanism in _SCRAM]

        def format_node(config: Path) -> None:
            log = config.with_suffix(".log")
            Process("Kafka's storage tool", [*command, "--config", config], log).run(_START_TIMEOUT)

        with ThreadPoolExecutor() as threads:
            list(threads.map(format_node, configs))


def _cluster_settings(nodes: list[_Ports]) -> dict[str, object]:
    replicas = min(len(nodes), 3)
    in_sync = max(replicas - 1, 1)
    voters = (f"{node_id}@{HOST}:{node.controller}" for node_id, node in enumerate(nodes))
    return {
        "controller.quorum.voters": ",".join(voters),
        "default.replication.factor": replicas,
        "offsets.topic.replication.factor": replicas,
        "transaction.state.log.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "transaction.state.log.min.isr": in_sync,
    }


def _write_properties(path: Path, settings: Mapping[str, object]) -> None:
    def text(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    path.write_text("".join(f"{key}={text(value)}\n" for key, value in settings.items()))


def _wait_until_started(broker: Process) -> None:
    broker.wait_until(lambda: _STARTED in broker.output(), _START_TIMEOUT)
