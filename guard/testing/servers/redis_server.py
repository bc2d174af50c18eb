"""One redis-server process that a test can kill, restart and freeze."""

import signal
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote, urlencode

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from guard.testing.servers.certificates import issue_certificates
from guard.testing.servers.ports import HOST
from guard.testing.servers.programs import REDIS_SERVER
from guard.testing.servers.server import Server

_START_TIMEOUT = 60


class RedisServer(Server):
    """A real Redis that keeps nothing on disk.

    `url` holds all that redis-py needs, including the password and, with `tls`, the `ca_file`.
    `config` is extra lines for redis.conf.
    """

    port: int
    url: str
    ca_file: str

    _mode: tuple[str, ...] = ()

    def __init__(
        self, password: str | None = None, *, tls: bool = False, config: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.password = password
        self._tls = tls
        self._config = config

    def kill(self) -> None:
        """SIGKILL the server, so that connections are refused."""
        self._process.kill()

    def restart(self) -> None:
        """Start again on the same port, with no keys and no cached scripts."""
        self._process.start()
        self.wait_until(lambda: self.command("PING"))

    def freeze(self) -> None:
        """SIGSTOP the server, so that connections open but nothing answers."""
        self._process.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self._process.send(signal.SIGCONT)

    def flush(self) -> None:
        self.command("FLUSHALL")

    def command(self, *words: str | int) -> Any:
        """Run one command on a new connection, with no retries."""
        with Redis.from_url(
            self.url, decode_responses=True, socket_timeout=5, retry=Retry(NoBackoff(), 0)
        ) as client:
            return client.execute_command(*words)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Poll `condition` until it is true, taking a Redis error as "not yet"."""

        def holds() -> bool:
            try:
                return bool(condition())
            except RedisError:
                return False

        self._process.wait_until(holds, _START_TIMEOUT)

    def _launch(self) -> None:
        program = REDIS_SERVER.find()
        folder = self._new_folder()
        self.port = self._new_port()
        lines = [f"bind {HOST}", 'save ""']
        login = ""
        if self.password:
            lines.append(f"requirepass {_quoted(self.password)}")
            login = f":{quote(self.password, safe='')}@"
        address = f"{login}{HOST}:{self.port}/0"
        if self._tls:
            files = issue_certificates(folder)
            self.ca_file = str(files.authority)
            self.url = f"rediss://{address}?{urlencode({'ssl_ca_certs': self.ca_file})}"
            lines += [
                "port 0",
                f"tls-port {self.port}",
                f"tls-cert-file {files.certificate.name}",
                f"tls-key-file {files.key.name}",
                "tls-auth-clients no",
            ]
        else:
            self.url = f"redis://{address}"
            lines.append(f"port {self.port}")

        config = folder / "redis.conf"
        config.write_text("\n".join([*lines, *self._config, ""]))
        self._process = self._spawn("Redis", [program, config, *self._mode], folder / "redis.log")
        self.wait_until(lambda: self.command("PING"))


def _quoted(text: str) -> str:
    """Write any text as a redis.conf string."""
    return '"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"'
