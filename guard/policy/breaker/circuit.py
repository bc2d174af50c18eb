"""What the outcomes of calls say of one dependency: a downstream, or one of its scopes.

pybreaker alone holds the breaker's state, and makes the transitions. Its own counting is not used:
it knows only consecutive failures, on the wall clock, and it lets a late result flip the state.
"""

from __future__ import annotations

import math
import random
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Protocol

import pybreaker

from guard.api.failure import Kind
from guard.api.options import Breaker
from guard.policy.breaker.levels import KINDS, Level, levels_of

JITTER = 0.2
LONGEST_NETTING = 10.0
SCOPE_COOLDOWN = 6
"""Times `max_cooldown`. Scopes are many and may be dead for days, and each replica probes them."""


class Countable(Protocol):
    counted: bool


class Suspicion(NamedTuple):
    """A failure that goes into its level unless an outage explains it."""

    of: Countable
    stamp: int
    kind: Kind
    first: bool


class Circuit:
    """Stamps order the events of a downstream: a call carries the latest, a failure a new one."""

    def __init__(
        self,
        downstream: str,
        options: Breaker,
        key: str | None = None,
        parent: Circuit | None = None,
        listeners: Iterable[pybreaker.CircuitBreakerListener] = (),
    ) -> None:
        self.downstream = downstream
        self.options = options
        self.key = key
        self.parent = parent
        self.breaker = pybreaker.CircuitBreaker(name=downstream, listeners=list(listeners))
        self.closed = True
        """As pybreaker has it, which is too slow to ask for each call."""
        self.closings = 0
        self.passed_failures = False
        """All that has succeeded since it opened is a probe that lay beyond the failed records."""
        self.changed_stamp = 0
        """A call that began before the breaker last changed says nothing of the dependency."""
        self.opened_at = self.cooldown = self.probe_at = 0.0
        self.throttled_until = 0.0
        self.throttler: Hashable = None
        """The record that began the last throttle."""
        self.scout: Hashable = None
        self.scout_until = 0.0
        """A record is leaving for the DLT, and the next one of its key has not been called yet."""
        self.paused_since: float | None = None
        self.released_before = -math.inf
        """An operator has called the records bad that are older than this, in epoch seconds."""
        self.successes = 0
        self.repairs = 0
        """Those successes that were not a record's first call."""
        self.suspicions: dict[Hashable, Suspicion] = {}
        self.failed_at = -math.inf
        self.in_a_row = 0.0
        self.unwitnessed = 0
        """Records that have left without a witness since the last success."""
        self.levels: dict[Kind, Level] = levels_of(options, parent.levels if parent else None)
        self.counted: dict[str, int] = dict.fromkeys(("passed", *KINDS), 0)
        """All that has gone into the levels, for the other replicas."""
        self.holding = 0
        """How many reasons it had to hold records when the scheduler last looked."""
        self.since = self.used_at = 0.0
        self.until = math.inf
        """When the scheduler looks at it again."""
        self._barren = 0.0
        self.netting_until = self._netting_since = -math.inf
        self._window: list[int] = []
        """Where the latest failures fell among all calls, so that a success costs it nothing."""
        self._failures = 0

    @property
    def state(self) -> str:
        return self.breaker.current_state.replace("-", "_")

    @property
    def degraded(self) -> bool:
        return any(level.since is not None for level in self.levels.values())

    def holds(self, kind: Kind) -> bool:
        return self.levels[kind].holds or bool(self.parent and self.parent.holds(kind))

    def stops(self, now: float, probing: bool = False) -> bool:
        """A probe passes an open breaker."""
        stopped = now < self.throttled_until or self.paused_since is not None
        return stopped or not (self.closed or probing)

    def obstacle(self, now: float, probing: bool = False) -> Circuit | None:
        """Its parent or itself, if no call may enter."""
        if self.parent and self.parent.stops(now, probing):
            return self.parent
        return self if self.stops(now, probing) else None

    def configure(self, options: Breaker, now: float) -> None:
        self.options = options
        self.probe_at = min(self.probe_at, now + self._longest_cooldown())
        for level in self.levels.values():
            level.options = options

    # Evidence.

    def succeeded(self, stamp: int, now: float) -> None:
        self.in_a_row = self.unwitnessed = 0
        self.released_before = -math.inf
        for suspicion in self.confirm(stamp, now):
            if self.parent:  # Not before: a scope that is dead says nothing of the others.
                self.parent.count(suspicion.kind, now, suspicion.of)

    def confirm(self, stamp: float, now: float) -> list[Suspicion]:
        """Counts the failures up to `stamp`."""
        names = [name for name, each in self.suspicions.items() if each.stamp <= stamp]
        confirmed = [self.suspicions.pop(name) for name in names]
        for each in confirmed:
            self.count(each.kind, now, each.of)
        return confirmed

    def failed_for_the_first_time(self) -> bool:
        """Counts a record's failure towards the breaker. True if that should open."""
        self.in_a_row += 1
        self._failures += 1
        self._window.append(calls := self.successes - self.repairs + self._failures)
        while self._window[0] <= calls - self.options.window:
            del self._window[0]
        full = len(self._window) >= round(self.options.failure_rate * self.options.window, 6)
        return full or self.in_a_row >= self.enough()

    def enough(self) -> int:
        """A run of failures comes easily by chance while a share of all calls fails."""
        if self.parent and self.unwitnessed:
            return 1  # A scope's records often share a key, and each would cost a dead letter.
        return self.options.failures * (2 if self.degraded else 1)

    def count(self, kind: Kind, now: float, of: Countable | None = None) -> None:
        """Adds a failure to its level, which may be that `of` one record."""
        self.drain(now)
        (level := self.levels[kind]).add(now, failures=1, netting=now < self.netting_until)
        self.counted[kind] += 1
        if of:
            of.counted = True
            level.struck += level.since is not None

    def drain(self, now: float) -> None:
        """Successes are only counted as they come, and reach the levels here."""
        successes, self.counted["passed"] = self.successes - self.counted["passed"], self.successes
        for level in self.levels.values():
            if successes or level.height:
                level.add(now, successes, netting=now < self.netting_until)

    def net(self, seconds: float, now: float) -> None:
        """A batch has failed. Its successes come to light first, and then its failures in a clump,
        so for a while they are set against each other."""
        if now >= self.netting_until:
            self.drain(now)
            self._netting_since = now
        if now < self._netting_since + LONGEST_NETTING:
            self.netting_until = max(self.netting_until, now + seconds)

    # The breaker.

    def cool_down(self, now: float, rng: random.Random) -> None:
        # Adding the time spent open doubles the cooldown without counting rounds, so replicas
        # that take turns to probe back off together.
        full = min(self.options.cooldown + now - self.opened_at, self._longest_cooldown())
        self.cooldown = full * (1 - JITTER * rng.random())
        self.probe_at, self.closed = now + self.cooldown, False
        if self.breaker.current_state != pybreaker.STATE_OPEN:
            self.breaker.open()

    def close(self, passed_failures: bool) -> None:
        """The window stays, so that a dependency that fails most calls is soon left alone again.

        But if nothing has succeeded for long, and then a record that lies beyond all those, the
        failures were the records' own.
        """
        self._barren = self.in_a_row + (self._barren if self.passed_failures else 0)
        if passed_failures and self._barren >= 2 * self.options.failures:
            self._window.clear()
        self.closings += 1
        self.closed, self.in_a_row, self.passed_failures = True, 0, passed_failures
        self.breaker.close()

    def _longest_cooldown(self) -> float:
        return self.options.max_cooldown * (SCOPE_COOLDOWN if self.parent else 1)
