"""Builds the Spring Kafka peer into the cache, and runs it."""

import hashlib
import shutil
from pathlib import Path

from guard.testing.servers.cache import cached
from guard.testing.servers.kafka_jars import _java_home
from guard.testing.servers.process import Process
from guard.testing.servers.programs import JAVA, MAVEN

HERE = Path(__file__).parent


def build() -> Path:
    sources = [HERE / "pom.xml", *sorted(HERE.glob("src/**/*.java"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]

    def compile_into(folder: Path) -> None:
        shutil.copy(HERE / "pom.xml", folder)
        shutil.copytree(HERE / "src", folder / "src")
        goals = ["-B", "-q", "compile", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        Process("Maven", [MAVEN.find(), *goals], folder / "maven.log", _java_home()).run(900)

    return cached(f"spring-peer-{digest}", compile_into)


def start(profile: str, kafka: str, group: str, log: Path, **properties: object) -> Process:
    folder = build()
    properties |= {
        "spring.profiles.active": profile,
        "spring.kafka.bootstrap-servers": kafka,
        "spring.kafka.consumer.group-id": group,
        "spring.kafka.consumer.auto-offset-reset": "earliest",
        "logging.level.root": "warn",
    }
    java = [
        JAVA.find(),
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{folder}/target/classes:{folder}/jars/*",
    ]
    options = [f"--{name}={value}" for name, value in properties.items()]
    process = Process("Spring", [*java, "peer.Peer", *options], log)
    process.start()
    return process
