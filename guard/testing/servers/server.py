"""The life cycle that all local servers share."""

import atexit
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from guard.testing.servers.errors import ServerError
from guard.testing.servers.ports import reserved_port
from guard.testing.servers.process import Process


class Server(ABC):
    """Owns ports, folders and processes, and releases them on `stop` or a failed `start`."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self._running = False

    def start(self) -> Self:
        """Block until the server takes clients. Raises `ServerError` with the end of its log."""
        if self._running:
            raise ServerError(f"This {type(self).__name__} is already started")
        self._running = True
        atexit.register(self.stop)
        try:
            self._launch()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """End the server and delete its data. Safe to call twice."""
        self._running = False
        atexit.unregister(self.stop)
        self._resources.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @abstractmethod
    def _launch(self) -> None:
        """Bring the server up, putting whatever needs releasing on `_resources`."""

    def _new_port(self) -> int:
        return self._resources.enter_context(reserved_port())

    def _new_folder(self) -> Path:
        return Path(self._resources.enter_context(tempfile.TemporaryDirectory(prefix="guard-")))

    def _spawn(self, name: str, command: Sequence[str | Path], log: Path) -> Process:
        process = Process(name, command, log)
        self._resources.callback(process.kill)
        process.start()
        return process
