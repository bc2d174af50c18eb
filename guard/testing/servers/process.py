"""A child process that writes to a log file and cannot outlive its parent."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from guard.testing.servers.errors import ServerError

# Leads the child's own process group and kills that group when its stdin closes, which happens
# however the parent ends. HUP is ignored because an orphaned group with a frozen member gets one.
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP; read _; kill -s KILL 0")
_TAIL_LINES = 30


class Process:
    """A command that can be started, killed and started again.

    Ctrl-C does not reach it, so its clients can shut down in order first.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._name = name
        self._command = command
        self._log = log
        self._env = env or {}
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start with an empty log, killing the previous run if it is still alive."""
        self.kill()
        self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)
        try:
            with self._log.open("wb") as log:
                self._child = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    cwd=self._log.parent,
                    env={**os.environ, **self._env},
                    process_group=self._watchdog.pid,
                )
        except OSError as error:
            self.kill()
            raise self._failure(f"could not be run: {error}") from error

    def kill(self) -> None:
        """SIGKILL the process and wait until it is gone. Does nothing if it is not running."""
        if self._child is not None:
            self._child.kill()
            self._child.wait()
        if self._watchdog is not None:
            os.killpg(self._watchdog.pid, signal.SIGKILL)
            self._watchdog.communicate()
        self._child = self._watchdog = None

    def send(self, signum: signal.Signals) -> None:
        self._started().send_signal(signum)

    def run(self, timeout: float) -> None:
        """Run to the end, and raise unless it exits with status 0."""
        self.start()
        try:
            status = self._started().wait(timeout)
        except subprocess.TimeoutExpired:
            raise self._failure(f"did not finish within {timeout:g} s") from None
        finally:
            self.kill()
        if status != 0:
            raise self._failure(f"exited with status {status}")

    def wait_until(self, ready: Callable[[], bool], timeout: float) -> None:
        """Poll `ready`, and raise if the process exits or time runs out first."""
        deadline = time.monotonic() + timeout
        while not ready():
            if (status := self._started().poll()) is not None:
                raise self._failure(f"exited with status {status}")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready within {timeout:g} s")
            time.sleep(0.02)

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise ServerError(f"{self._name} is not running")
        return self._child

    def _failure(self, what: str) -> ServerError:
        # Java's stack frames would push the cause out of the tail.
        lines = [line for line in self.output().splitlines() if not line.startswith("\tat ")]
        tail = "\n".join(lines[-_TAIL_LINES:])
        return ServerError(f"{self._name} {what}. Its log ends:\n{tail}")
