"""The group's budget: in Redis when it answers, and else this replica's share in the process."""

from time import monotonic

from guard.fleet.store import Link
from guard.policy.bucket import Bucket
from guard.policy.scheduler import Scheduler


class SharedBudget:
    def __init__(self, link: Link, scheduler: Scheduler) -> None:
        self.replicas = 1
        self._link = link
        self._scheduler = scheduler
        self._local = Bucket(scheduler.limits.budget.burst, monotonic())
        self._shared: float | None = None
        self._reported = 0
        self._spent_alone = 0

    def tokens(self) -> float:
        return self._shared if self._link.up and self._shared is not None else self._local.tokens

    async def take(self, wanted: int) -> int:
        """Reports the successes since the last call, and returns how many tokens it got."""
        budget, total = self._scheduler.limits.budget, self._scheduler.successes
        successes, self._reported = total - self._reported, total
        spent, self._spent_alone = self._spent_alone, 0
        last_seen = budget.burst if self._shared is None else self._shared
        answer = await self._link.run(
            "budget",
            [self._link.scope.key("budget")],
            *(budget.ratio, budget.per_second, budget.burst, successes, wanted, spent, last_seen),
        )
        share = 1 / self.replicas
        if answer is None:
            granted = self._local.take(wanted, successes, budget, share, monotonic())
            self._spent_alone += spent + granted
            return granted
        self._shared = float(answer[1])
        self._local = Bucket(self._shared * share, monotonic())
        return int(answer[0])
