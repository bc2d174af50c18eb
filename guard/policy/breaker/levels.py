"""Whether more records fail than is usual.

Each failure raises its kind's level by 1, and each success lowers it by a multiple of the usual
share. So failures at the usual share keep it near 0, and any share well above that fills it.
"""

import math
from collections.abc import Mapping

from pydantic import BaseModel, Field

from guard.api.failure import Kind
from guard.api.options import DAY, Breaker

KINDS = (Kind.TRANSIENT, Kind.UNEXPECTED, Kind.NOT_READY)
TOP = 10.0
MARGIN = 3
LEAST_DRAIN = 0.005
WEIGHT = 500
"""In records: of the share that is assumed at first, and the least that any history has."""
MOST_ACCEPTED = 0.15
QUIET = 900.0
"""An incident with no new failure for this long is over. An accepted share fades as quickly."""
RECENT = 1000
"""Records, over which the share that fails now is taken."""
CHANCE = 1e-6


class Usual(BaseModel, allow_inf_nan=False):
    """The share of records that fail outside incidents."""

    share: float = Field(default=0, ge=0, le=1 / MARGIN)
    records: float = Field(default=0, ge=0, le=1e15)
    """0 while nothing has been learned."""
    accepted: bool = False
    """It is that of an incident which nobody repaired."""


class Memory(BaseModel, allow_inf_nan=False):
    """What the group keeps of one level, for the replicas that start later."""

    usual: Usual
    height: float = Field(ge=0, le=TOP)
    degraded_for: float | None = Field(ge=0, le=1000 * DAY)
    accepted: bool
    repeats: int = Field(default=0, ge=0)


class Level:
    def __init__(self, options: Breaker, parent: "Level | None" = None) -> None:
        self.options = options
        self.height = 0.0
        self.since: float | None = None
        """When it became degraded."""
        self.accepted = False
        """Patience has ended or an operator has spoken, so this incident holds no more records."""
        self.repeats = 0
        """How many records in a row have failed although their key's last one had just left."""
        self._parent = parent
        self._usual: Usual = parent._usual if parent else Usual()
        self._learned_at: float | None = None
        self._failures = self._records = 0.0
        """Since it was last at 0. They are learned from only if it gets back there by itself."""
        self._recent_failures = self._recent_records = 0.0
        self._failed_at = -math.inf
        self._unproven = 0.0
        """Successes to come, before the lack of a new failure is more than chance."""
        self.struck = self.repaired = 0
        """This replica's records that have failed during the incident, and have succeeded since."""

    @property
    def usual(self) -> float:
        if self._parent:
            return self._parent.usual
        return self._usual.share if self._usual.records else self.options.degraded_rate / MARGIN

    @property
    def share(self) -> float:
        """Of the records that fail now."""
        if self.since is not None and self._failures:
            return self._failures / self._records
        return self._recent_failures / max(1, self._recent_records)

    @property
    def drain(self) -> float:
        return max(MARGIN * self.usual, LEAST_DRAIN)

    @property
    def holds(self) -> bool:
        return self.since is not None and not self.accepted

    @property
    def patience_ends(self) -> float:
        return self.since + self.options.patience if self.since is not None else math.inf

    @property
    def keys_fail(self) -> bool:
        """Chance does not explain the repeats, so records behind a failed one would fail too."""
        return max(self.usual, CHANCE**0.5) ** min(self.repeats, 100) <= CHANCE

    def add(self, now: float, successes: int = 0, failures: int = 0, netting: bool = False) -> None:
        """While `netting` it may sink below 0, as the failures of these records are yet to come."""
        self.height = min(TOP, self.height + failures - successes * self.drain)
        self._failures, self._records = self._failures + failures, self._records + failures
        self._records += successes
        kept = math.exp(-(failures + successes) / RECENT)
        self._recent_failures = self._recent_failures * kept + failures
        self._recent_records = self._recent_records * kept + failures + successes
        self._unproven -= successes
        if failures:
            self._failed_at, self._unproven = now, TOP * self._records / self._failures
        if self.since is None and self.height >= TOP:
            self.since = now
        if self.since is not None and self._records > RECENT:
            self._failures, self._records = self._failures * RECENT / self._records, RECENT
        if self.holds and now >= self.patience_ends:
            self.accept()
        if (self.height <= 0 and not netting) or now >= self._quiet_at():
            self._reach_zero(now)

    def excuse(self) -> None:
        """The guard's own load has caused these failures, so they must not be learned."""
        if self.since is None:
            self._failures = 0

    def changes_at(self) -> float:
        """When time alone may change it."""
        return min(self._quiet_at(), self.patience_ends if self.holds else math.inf)

    def accept(self) -> None:
        if self.holds:
            share = max(self.usual, min(self.share, MOST_ACCEPTED))
            self._usual = Usual(share=share, records=WEIGHT, accepted=True)
            self.accepted, self.repeats = True, 0

    def forget(self) -> None:
        self._usual, self.accepted = Usual(), False

    def memory(self, now: float) -> Memory:
        age = None if self.since is None else max(0, now - self.since)
        usual, height = self._usual, max(0, self.height)
        return Memory(
            usual=usual,
            height=height,
            degraded_for=age,
            accepted=self.accepted,
            repeats=self.repeats,
        )

    def adopt(self, memory: Memory, whole: bool, now: float) -> None:
        """A newcomer takes the `whole` of it. Others agree on an incident that they see too."""
        if whole:
            self._usual, self.height = memory.usual, max(self.height, memory.height)
            self._failed_at, self.repeats = now, memory.repeats
        if memory.degraded_for is not None and (whole or self.height > TOP / 2):
            self.accepted |= memory.accepted
            since = now - memory.degraded_for
            # Each hop through the fleet blurs it a little.
            self.since = since if self.since is None or since < self.since - 1 else self.since

    def _quiet_at(self) -> float:
        """A topic can fall silent in mid-incident, so successes or repairs must show its end."""
        telling = self.since is None or self._unproven <= 0 or 2 * self.repaired >= self.struck > 0
        return self._failed_at + QUIET if self.height and telling else math.inf

    def _reach_zero(self, now: float) -> None:
        if self._records and (self.since is None or self.accepted) and not self._parent:
            self._learn(now)
        if self.since is not None:
            self.repeats = 0
        self.height, self.since, self.accepted = 0, None, False
        self._failures = self._records = self.struck = self.repaired = 0

    def _learn(self, now: float) -> None:
        usual, elapsed = self._usual, now - (now if self._learned_at is None else self._learned_at)
        weight = max(
            WEIGHT, usual.records * math.exp(-elapsed / (QUIET if usual.accepted else DAY))
        )
        share = (self.usual * weight + self._failures) / (weight + self._records)
        usual.share = min(share, max(self.usual, MOST_ACCEPTED))
        usual.records, self._learned_at = weight + self._records, now
        usual.accepted &= MARGIN * share > LEAST_DRAIN


def levels_of(options: Breaker, parent: Mapping[Kind, Level] | None) -> dict[Kind, Level]:
    return {kind: Level(options, parent[kind] if parent else None) for kind in KINDS}
