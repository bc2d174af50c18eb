"""Finds the record that ends the process, from what one owner of a partition leaves to the next.

A process that is killed writes nothing more. So every commit says what the next owner should
believe if this one ends now: one more crash, and one more strike for each record that is in a call.

    crashes in a row   0  nothing is done for a call
                       1  commits come quickly, so that the next owner starts near the cause
                       2  each call is committed before it starts
    a record's strikes 1  it runs alone in the process
                       2  the process first rests, to see whether it is killed in any case
                       3  it waits until another record has succeeded
                       4  it is not called again

Where records come in batches, a whole batch runs alone at the first strike, and each of its records
at the second. That takes the place of the first rest.

Only records that have really finished clear an owner or vouch for the code. Time that passes and
gaps between offsets prove nothing.
"""

import math
from collections.abc import Sequence

from guard.api.options import Ordering
from guard.policy.partitions.records import Job, Log
from guard.wire.handover import Handover

CRASHES_TO_NOTE = 2
STRIKES_TO_REST = 2
MOST_STRIKES = 4
MOST_UNWITNESSED = 4
"""If more records than this end the process with no success between them, the code is at fault."""
SUSPECT_CALLS = 100
"""The cause is among the records that the last commit left unfinished, and so many calls after."""
PROBATION = 20.0
"""Quick calls get further between commits, so all are suspect for this long after the first."""
LONGEST_REST = 60.0


class Crashes:
    def __init__(self, log: Log, ordering: Ordering, inherited: Handover, now: float) -> None:
        self.before = inherited.crashes
        self.strikes = dict(inherited.strikes)
        self.unwitnessed = inherited.unwitnessed
        self.records_in_a_call = 1
        self.version = 0
        """Rises with each change that must be committed before the next call starts."""
        self._log = log
        self._ordering = ordering
        self._lasted = inherited.lasted
        self._now, self._started_at = now, now
        self._first_finished_at = math.inf
        self._offered = 0
        self._inherited_end = inherited.end
        self._later_records = 0
        """Those offered from `_inherited_end` on."""
        self._suspects_end = math.inf
        self._worked = inherited.worked
        self._last_finished_earlier = -1
        self._calling: dict[int, float] = {}
        """With the time at which the call, or the rest before it, began."""
        self._noted: dict[int, float] = {}
        self._resting: int | None = None
        self._survived: set[int] = set()
        self._given_up = False

    @property
    def hurries(self) -> bool:
        began = (self._started_at, self._first_finished_at)
        early = any(0 <= self._now - at < PROBATION for at in began)
        return early and 0 < self.before < CRASHES_TO_NOTE

    @property
    def _is_on_probation(self) -> bool:
        return self._now < self._first_finished_at + PROBATION

    @property
    def watches_calls(self) -> bool:
        return self.before >= CRASHES_TO_NOTE or bool(self.strikes or self.unwitnessed)

    def runs_alone(self, offset: int) -> bool:
        # One strike is often a bystander's, and its retries should not keep stopping all others.
        return self.strikes.get(offset, 0) > (offset in self._survived)

    def rest_before(self, offset: int, batches: bool) -> float:
        """Far longer than its calls have lasted, so that kills from outside fall into the rest."""
        if self.strikes.get(offset, 0) < STRIKES_TO_REST + batches:
            return 0.0
        return min(1.0 + 3 * self._lasted, LONGEST_REST)

    def may_go_unwitnessed(self, job: Job) -> bool:
        """A later record has finished since the crashes began, or the ordering lets none run."""
        if self._worked and self._last_finished_earlier > job.offset:
            return True
        ordering = self._ordering
        keys = {each.key for at, each in self._log.unfinished.items() if at > job.offset}
        if ordering == "strict":
            return bool(keys)
        return ordering != "none" and job.key is not None and keys == {job.key}

    # What happens.

    def passed_over(self, offset: int) -> None:
        """There is a record there, and an earlier owner has finished it."""
        self._last_finished_earlier = offset

    def offered(self, jobs: Sequence[Job]) -> None:
        self._offered += len(jobs)
        for job in jobs if self.strikes else ():
            if self.strikes.get(job.offset, 0) > 1:
                job.history().alone = True
        unbounded = self.before and jobs and self._suspects_end > jobs[0].offset
        for job in jobs if unbounded else ():
            self._later_records += job.offset >= self._inherited_end
            if self._later_records > SUSPECT_CALLS * self.records_in_a_call:
                self.log_ends_at(job.offset)
                break

    def log_ends_at(self, end: int) -> None:
        """No earlier owner can have called a record from there on."""
        self._suspects_end = min(self._suspects_end, end)

    def resting(self, before_offset: int | None) -> None:
        self._resting = before_offset
        self.version += 1

    def calling(self, offset: int, since: float) -> None:
        suspect = offset < self._suspects_end or self._is_on_probation
        if (suspect and self.before >= CRASHES_TO_NOTE) or offset in self.strikes:
            self._calling[offset] = since
            self.version += 1

    def called(self, offset: int) -> None:
        if self._calling.pop(offset, None) is not None:
            self.version += 1
            if offset in self.strikes:
                self._survived.add(offset)

    def witnessed(self) -> None:
        self.version += bool(self.unwitnessed)
        self.unwitnessed = 0

    def give_up(self, crashed: bool) -> None:
        """A guard that ends with an error counts as killed, during the calls of its last commit."""
        self._given_up = not crashed
        self._calling = {at: t for at, t in self._noted.items() if at in self._log.unfinished}

    def advance(self, now: float) -> None:
        if self.strikes:
            partition = self._log
            left = (
                at for at in self.strikes if at in partition.unfinished or at >= partition.position
            )
            self.strikes = {at: self.strikes[at] for at in left}
        if not self.strikes:
            self._lasted = 0
        self._now = now
        cleared = bool(self.before) and self._log.commit_point >= self._suspects_end
        finished = self._offered > len(self._log.unfinished)
        self._worked |= finished
        if finished or cleared:
            self._first_finished_at = min(self._first_finished_at, now)
        if cleared and not (self._is_on_probation or self._given_up):
            self.before = 0

    def if_it_ends_now(self, now: float) -> tuple[int, dict[int, int], int, int, bool]:
        """The last fields of a `Handover`."""
        self.advance(now)
        strikes, lasted, unwitnessed = dict(self.strikes), self._lasted, self.unwitnessed
        if self._given_up:
            # A shutdown may be a deploy, and then what has worked says nothing of the next code.
            return self.before, strikes, lasted, unwitnessed, self._worked and bool(strikes)
        if self._resting is not None:
            strikes.pop(self._resting, None)
        self._noted = self._calling.copy()
        for offset, since in self._noted.items():
            count = strikes.get(offset, 0) + 1
            if count < MOST_STRIKES or self.unwitnessed < MOST_UNWITNESSED:
                strikes[offset] = count
                unwitnessed += count == MOST_STRIKES
            lasted = max(lasted, math.floor(now - since))
        return self.before + 1, strikes, lasted, unwitnessed, self._worked
