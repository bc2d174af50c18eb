"""The per-user folder that keeps downloaded programs and jars between runs."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_root() -> Path:
    """`$GUARD_CACHE_DIR`, else `kafka-guard` in the user's cache folder."""
    if chosen := os.environ.get("GUARD_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kafka-guard"


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache's folder `name`, calling `fill` on it unless that once succeeded.

    Blocks while another thread or process fills the same folder.
    """
    folder = cache_root() / name
    # A marker rather than a rename, because conda packages embed their install path.
    complete = folder / ".complete"
    if complete.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            complete.touch()
    return folder
