"""What `deliver` reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from guard.wire.message import Headers

Outcome = Literal["succeeded", "skipped", "dead_lettered", "held"]


@dataclass(frozen=True)
class Attempt:
    """One call. After one that was throttled or cancelled, the next has the same `number`."""

    number: int
    at: float
    """Virtual seconds since the delivery."""
    topic: str
    """Where the record was read: its own topic, or a retry topic."""
    result: str
    """succeeded, skipped, throttled, cancelled, not_ready, transient, permanent or unexpected."""
    error: BaseException | None


@dataclass(frozen=True)
class DeadLetter:
    """`topic`, `key`, `value` and `headers` are what would be published. The rest says why."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers
    kind: str
    reason: str
    """The error's message, after `redact`."""


@dataclass(frozen=True)
class Delivery:
    outcome: Outcome
    """A record is `held` if it stays throttled, or its health check keeps failing."""
    attempts: Sequence[Attempt]
    dead_letter: DeadLetter | None
