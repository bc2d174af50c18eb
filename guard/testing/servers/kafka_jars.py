"""Apache Kafka's jars, fetched once through Maven."""

import re
import subprocess
from pathlib import Path

from guard.testing.servers.cache import cached
from guard.testing.servers.errors import ServerError, Unavailable
from guard.testing.servers.process import Process
from guard.testing.servers.programs import JAVA, MAVEN

KAFKA_VERSION = "4.1.1"

# Kafka logs nothing without an SLF4J binding.
_POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def kafka_classpath(version: str) -> str:
    """May download; raises `Unavailable` if the jars cannot be had."""
    folder = cached(f"kafka-{version}", lambda folder: _download(version, folder))
    return str(folder / "jars" / "*")


def _download(version: str, folder: Path) -> None:
    (folder / "pom.xml").write_text(_POM.format(version=version))
    goal = ["--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
    maven = Process("Maven", [MAVEN.find(), *goal], folder / "maven.log", _java_home())
    try:
        maven.run(timeout=900)
    except ServerError as error:
        raise Unavailable(f"Could not fetch the jars of Kafka {version}: {error}") from error


def _java_home() -> dict[str, str]:
    """Point Maven at our Java, which may be neither on PATH nor the user's JAVA_HOME."""
    settings = subprocess.check_output(
        [JAVA.find(), "-XshowSettings:properties", "-version"], stderr=subprocess.STDOUT, text=True
    )
    home = re.search(r"java\.home = (.+)", settings)
    return {"JAVA_HOME": home[1]} if home else {}
