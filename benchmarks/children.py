"""Runs a module of this repository in a process of its own, which cannot outlive this one."""

import sys
from pathlib import Path

from guard.testing.servers.process import Process

ROOT = Path(__file__).resolve().parent.parent


def python_process(
    module: str, *arguments: str, log: Path, python: str | Path = sys.executable
) -> Process:
    """Started, in the folder of its log."""
    command = [python, "-m", module, *arguments]
    process = Process(log.stem, command, log, {"PYTHONPATH": str(ROOT)})
    process.start()
    return process
