"""How many calls at once the dependency serves best, for the whole group.

While records wait for a call, it tries a lower limit or a higher one, and keeps that only if the
group's successes a second justify it. So no baseline of latency has to be right: a sign of strain
only decides whether a cut is worth a try. One replica makes the trials, and the others follow.
"""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from guard.api.options import Limits

STEP = 1.5
DEEPEST = STEP**3
WORTH = 0.25
"""A cut may cost, and a rise must gain, this part of its size."""
SHORTEST, FEWEST_CALLS, LATENCIES = 1.0, 100, 4
"""A measurement lasts this many seconds, calls and latencies, at least."""
SLOW = 2
"""Times the quickest call."""
INSTANT = 0.001
"""Below this, a call's time is mostly the event loop's."""
FIRST_REST, LONGEST_REST = 2.0, 60.0
TRIALS_COST = 0.02
"""Of all successes."""
RELAY = 1.0
"""For a new limit to reach the other replicas, and their reports to come back."""

Strain = Literal["failures", "latency"]


class Finding(BaseModel, allow_inf_nan=False):
    """What the group keeps, so that a new replica starts on it."""

    limit: int | None = Field(default=None, ge=1, le=10**9)
    """None while it is the ceiling."""
    cause: Strain | None = None
    rising: bool = False
    first_cut: bool = False
    """It is only being tried, in place of no limit."""
    per_second: float = Field(default=0, ge=0)
    """Successes, when they were last measured."""
    ceiling_binds: bool = False
    """Records wait for a call, all that may run do, and nothing shows strain."""


class Measurement:
    """The sum of the replicas' samples over some time."""

    def __init__(self, starts: float) -> None:
        self.starts = starts
        self.sums = Counter[str]()
        self.members = 1
        self.peak = 0.0
        """Of the calls that the group has had under way."""

    def add(self, sample: Mapping[str, int], members: int) -> None:
        self.sums.update(sample)
        self.members = members
        self.peak = max(self.peak, sample["peaks"] * members / max(1, sample["samples"]))

    @property
    def per_second(self) -> float:
        return self.sums["served"] / max(self.seconds, INSTANT)

    @property
    def seconds(self) -> float:
        return self.sums["sampled_ms"] / 1000 / self.members

    @property
    def latency(self) -> float:
        return self.sums["busy_ms"] / 1000 / max(1, self.sums["good_calls"])

    @property
    def calls(self) -> int:
        return self.sums["good_calls"] + self.sums["bad_calls"]

    @property
    def failed_share(self) -> float:
        return self.sums["bad_calls"] / max(1, self.calls)

    def is_complete(self, before: "Measurement | None") -> bool:
        """A cut that does harm must not last the longer for it."""
        calls = max(self.calls, before.calls * self.seconds / before.seconds if before else 0)
        return self.seconds >= max(SHORTEST, LATENCIES * self.latency) and calls >= FEWEST_CALLS


class Limit:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.finding = Finding()
        self.members, self.rank = 1, 0
        self.most = limits.concurrency
        """Calls that this replica can have under way."""
        self.usual = 0.0
        """The share of calls that may fail with no sign of strain."""
        self.cut_stamp = 0
        """The calls before this stamp ran under a limit that has proved too high."""
        self.in_blocks = self.peak = 0
        self.bad_calls = 0
        self.shared = 0
        """Successes that needed no call of their own, as they were in a batch."""
        self.busy = 0.0
        """Seconds, in the good calls."""
        self.quickest = math.inf
        self._now = Measurement(0.0)
        self._before: Measurement | None = None
        """While a trial is under way, what it must beat."""
        self._kept = Finding()
        self._from = 0.0
        self._rise, self._deepest = STEP, DEEPEST
        self._rests = {False: FIRST_REST, True: FIRST_REST}
        self._rests_until = {False: 0.0, True: 0.0}
        """Both by whether it is a rise."""

    @property
    def rising(self) -> bool:
        return self.finding.rising

    @property
    def share(self) -> float:
        """This replica's part of the limit. It is infinite while there is none."""
        if (limit := self.finding.limit) is None:
            return math.inf
        part = limit // self.members + (self.rank < limit % self.members)
        return max(part, self.limits.min_concurrency)

    def took(self, seconds: float) -> None:
        """For a call that has succeeded."""
        if seconds > INSTANT:
            self.busy += seconds
            self.quickest = min(self.quickest, seconds)

    def hear(self, sample: Mapping[str, int], now: float) -> None:
        """For the replica that makes the trials: takes the group's latest samples."""
        measured, before = self._now, self._before
        if not sample["backlogged"]:
            self._go_back(now)
            self.finding = self._kept = self._kept.model_copy(update={"ceiling_binds": False})
            return
        rising = before is not None and self.rising
        if now >= measured.starts and (measured.calls or sample["good_calls"] or before):
            measured.add(sample, self.members)
        calls = sample["good_calls"] + sample["bad_calls"]
        if before and rising and sample["bad_calls"] > _explained(before.failed_share, calls):
            self._rise = 1 + (self._rise - 1) / 2  # One call too many can fail again and again.
            self._reject(now)
        elif measured.is_complete(before):
            self._judge(measured, now)

    def _judge(self, measured: Measurement, now: float) -> None:
        if before := self._before:
            size = (self.finding.limit or self._ceiling()) / self._from - 1
            if measured.per_second < before.per_second * (1 + WORTH * size):
                if size < 0 and (half := (1 + size) ** -0.5) > STEP and half < self._deepest:
                    self._deepest = half  # It may have leapt past the best, so half of it is next.
                    return self._go_back(now + measured.latency)
                lost = measured.seconds * (1 - measured.per_second / before.per_second)
                return self._reject(now, lost)
            self._rests[self.rising], self._deepest = FIRST_REST, DEEPEST
            self._rise = min(STEP, 1 + (self._rise - 1) * (2 if self.rising else 1))
        slow = measured.latency >= SLOW * self.quickest
        failing = measured.failed_share > self.usual
        strain: Strain | None = "failures" if failing else "latency" if slow else None
        limit, floor = self.finding.limit, self.limits.min_concurrency * self.members
        binds = limit is None and not strain and measured.peak >= self._ceiling()
        self._kept = Finding(
            limit=limit,
            cause=self.finding.cause if limit else None,
            per_second=measured.per_second,
            ceiling_binds=binds,
        )
        self._go_back(now)
        used = min(limit or math.inf, measured.peak)
        # Where most calls fail, a small cut changes too little to be seen.
        part = min(1 / STEP, max(1 - measured.failed_share, 1 / self._deepest))
        lower = max(floor, min(round(used * part), math.ceil(used) - 1))
        if strain and lower < used and now >= self._rests_until[False] and measured.per_second:
            if limit:  # What the cut is judged against, and so what it goes back to.
                self._kept = self._kept.model_copy(update={"limit": math.ceil(used)})
            self._try(measured, used, Finding(limit=lower, cause=strain, first_cut=not limit), now)
        elif limit and now >= self._rests_until[True] and measured.per_second:
            higher = max(limit + 1, round(limit * self._rise))
            trial = Finding(limit=higher if higher < self._ceiling() else None, rising=True)
            self._try(measured, limit, trial.model_copy(update={"cause": self._kept.cause}), now)
        return None

    def _try(self, before: Measurement, start: float, trial: Finding, now: float) -> None:
        self._before, self._from = before, start
        self.finding = trial.model_copy(update={"per_second": before.per_second})
        self._measure_anew(now + before.latency)

    def _reject(self, now: float, lost: float = 0) -> None:
        """The trial has `lost` so many seconds' worth of successes."""
        rest = max(self._rests[self.rising], min(lost / TRIALS_COST, LONGEST_REST))
        self._rests_until[self.rising] = now + rest
        self._rests[self.rising] = min(2 * self._rests[self.rising], LONGEST_REST)
        self._go_back(now + self._now.latency)

    def _go_back(self, now: float) -> None:
        self.finding, self._before = self._kept, None
        self._measure_anew(now)

    def _measure_anew(self, after: float) -> None:
        self._now = Measurement(after + RELAY * (1 if self.members > 1 else 0.5))

    def follow(self, finding: Finding) -> None:
        self.finding, self._before = finding, None
        self._kept = finding.model_copy(update={"rising": False})

    def go_on_alone(self) -> None:
        if self.members > 1:
            share = self.share
            self.follow(
                Finding(limit=None if share == math.inf else int(share), cause=self.finding.cause)
            )

    def _ceiling(self) -> float:
        return self.most * self.members


def _explained(share: float, calls: int) -> float:
    """How many of so many calls may fail by chance."""
    return share * calls + 3 * math.sqrt(share * calls)
