"""A fetched record that is not finished yet."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING

from guard.policy.failure import Failure, ToRetryTopic
from guard.wire.message import Message

if TYPE_CHECKING:
    from guard.policy.lane import Lane


class Aside(Enum):
    """Why a record that has failed is still here."""

    DELAYED = auto()
    """It waits for a blocking retry, and its lane waits with it."""
    SUSPECT = auto()
    """It leaves once the dependency is known to work."""
    HELD = auto()
    """It runs again as soon as calls are allowed."""
    LEAVING = auto()
    """It waits for a token, and then for the broker to acknowledge its copy."""


class Job:
    # Defaults live on the class, so that a record that succeeds at once pays for none of them.
    attempt = 1
    redrives = 0
    due = 0.0
    aside: Aside | None = None
    mark = 0
    """The scheduler's mark when its last call started or, for a suspect, when it failed."""
    strikes = 0
    """In how many of the breaker's periods between closings it has failed."""
    period = -1
    cancellations = 0
    failure: Failure
    way_out: ToRetryTopic | None
    lane: Lane

    def __init__(self, record: Message, offset: int) -> None:
        self.record = record
        """The original, even when it was read from a retry topic."""
        self.offset = offset
        """Its offset where it was read."""
        size = len(record.value or b"") + len(record.key or b"")
        for name, value in record.headers:
            size += len(name) + len(value or b"")
        self.size = size

    @property
    def origin(self) -> tuple[str, int, int]:
        return self.record.topic, self.record.partition, self.record.offset
