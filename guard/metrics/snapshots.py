"""Shares samples between the worker processes of one service, through a folder.

Each process replaces its own file every second. A scrape reads only the files, its own process's
too, so that a counter never seems to fall when another worker answers.
"""

import atexit
import json
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from guard.metrics.catalogue import CATALOGUE
from guard.metrics.sample import Sample, Source

log = logging.getLogger("guard")

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
WRITE_EVERY = 1.0
DEAD_AFTER = 10.0
"""A file that is this old has lost its writer. Process ids are reused, so they cannot tell."""

_BY_NAME = {metric.name: metric for metric in CATALOGUE}


class Writer:
    def __init__(self, folder: Path, source: Source) -> None:
        self._pid = os.getpid()
        self._file = folder / f"guard_{self._pid}_{secrets.token_hex(4)}.json"
        self._source = source
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._failing = False

    def start(self) -> None:
        atexit.register(self._end)
        threading.Thread(target=self._keep_writing, name="guard-metrics", daemon=True).start()

    def _keep_writing(self) -> None:
        self._write()
        while not self._ended.wait(WRITE_EVERY):
            self._write()

    def _end(self) -> None:
        if os.getpid() == self._pid:  # A forked child inherits the exit handlers.
            self._ended.set()
            self._write()

    def _write(self) -> None:
        with self._lock:
            draft = self._file.with_suffix(".tmp")
            try:
                rows = [
                    (metric.name, *rest)
                    for metric, *rest in self._source()
                    if not (self._ended.is_set() and metric.type == "gauge")
                ]
                draft.write_text(json.dumps(rows))
                draft.replace(self._file)
            except Exception as error:  # The next second may be better, so the thread lives on.
                if not self._failing:
                    log.warning("Metrics cannot be written to %s: %r", FOLDER_VARIABLE, error)
                self._failing = True
            else:
                self._failing = False


def read(folder: Path) -> Iterator[Sample]:
    """A dead worker's counts stay in the totals, and its gauges go."""
    for file in sorted(folder.glob("guard_*.json")):
        try:
            dead = time.time() - file.stat().st_mtime > DEAD_AFTER
            rows = json.loads(file.read_text())
        except (FileNotFoundError, ValueError):  # Cleaned up, or cut short by a power failure.
            continue
        for name, labels, value, suffix in rows:
            metric = _BY_NAME.get(name)
            if metric and not (dead and metric.type == "gauge"):
                yield Sample(metric, tuple(labels), value, suffix)
