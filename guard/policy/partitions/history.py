"""What has happened to a record on this replica. Most records never need any of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

from guard.policy.batching.splits import Half
from guard.policy.breaker.circuit import Circuit


class Why(StrEnum):
    """What a record waits for."""

    KEY = "key"
    """An earlier record of its key, or under `strict` of its partition."""
    CIRCUIT = "circuit"
    """The end of an open breaker, a throttle or a pause."""
    REPAIR = "repair"
    WITNESS = "witness"
    HEALTH_CHECK = "health_check"
    LAST_LOOK = "last_look"
    TOKEN = "token"
    RETRY = "retry"
    READ = "read"
    """A part of Kafka's log that is not in memory."""
    COMMIT = "commit"
    """It is finished, and its key goes on when the broker knows that."""
    CRASH = "crash"
    """It has ended the process, and waits for another record to succeed."""
    PUBLISH = "publish"
    """Its copy is on its way."""


@dataclass(slots=True)
class History:
    circuit: Circuit | None = None
    """Where it last failed or was refused."""
    undecided: bool = False
    """Its last failure has had no consequence yet."""
    failures: int = 0
    """Since the last that was excused."""
    failed_stamp: int = 0
    failed_at: float = 0.0
    since: float = math.inf
    """Its first failure."""
    successes_then: int = 0
    successes_first: float = math.inf
    """Its circuit's, when it last failed and when it first did."""
    known: bool = False
    """It has failed before, so it no longer speaks of the dependency."""
    counted: bool = False
    """Its failure is in its circuit's level, and no outage has explained it."""
    witnessed: bool = False
    """Or it has waited long enough for that."""
    excused: bool = False
    """Its failure may have been the dependency's, so it runs again before it is blamed."""
    released: bool = False
    due: float = -math.inf
    """No attempt comes before this."""
    try_at: float = math.inf
    """When it may be tried without spending an attempt."""
    follows_failure: Circuit | None = None
    """Where the record of its key before it failed, if that went to the DLT."""
    throttles: int = 0
    cancellations: int = 0
    half: Half | None = None
    alone: bool = False
    """It has failed in a call of its own, and shares no batch again."""

    def stopped_at(self, circuit: Circuit) -> None:
        """That one dependency has had a success since says nothing of another."""
        before = self.circuit or circuit
        if (before.downstream, before.key) != (circuit.downstream, circuit.key):
            self.counted, self.successes_first = False, math.inf
        self.circuit = circuit
