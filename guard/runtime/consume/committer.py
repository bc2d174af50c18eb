"""Commits a consumer's checkpoints whenever they change."""

from collections.abc import Mapping

from guard.runtime.clock import Clock, Flag, Wakeup, within
from guard.runtime.consume.checkpoint import Parting, continue_from
from guard.runtime.consume.feed import Feed
from guard.runtime.ports import Consumer, Place

COMMIT_EVERY = 0.5
AFTER_A_CRASH = 0.02
"""If a record caused it, the next owner must start near that record."""
LAST_COMMIT = 10.0
"""A shutdown or a rebalance waits no longer for it. Any other commit waits for the broker."""


class Committer:
    def __init__(self, consumer: Consumer, clock: Clock) -> None:
        self.soon = Wakeup(clock)
        self._consumer = consumer
        self._clock = clock
        self._under_way: Flag | None = None
        """An older text must not land on top of a newer one."""
        self._hurried = False
        self._partings: dict[Place, dict[Place, Parting]] = {}
        """For each partition of the last assignment, those of all its logs."""

    async def until_due(self) -> None:
        wait = AFTER_A_CRASH if self._hurried else COMMIT_EVERY
        await self.soon.wait(self._clock.now() + wait, routine=True)

    def remember(self, feeds: Mapping[Place, Feed]) -> None:
        for main, logs in list(self._partings.items()):
            if logs.keys() <= feeds.keys():
                continue_from({feeds[place].checkpoint: each for place, each in logs.items()})
                del self._partings[main]

    async def last_commit(self, feeds: Mapping[Place, Feed], crashed: bool) -> None:
        for feed in feeds.values():
            feed.checkpoint.give_up(crashed)
        await within(self._clock, self.commit(feeds), LAST_COMMIT)
        self._partings = {} if feeds else self._partings
        for place, feed in feeds.items():
            parting = feed.checkpoint.confirmed(), feed.checkpoint.progress.finished()
            self._partings.setdefault(feed.main, {})[place] = parting

    async def commit(self, feeds: Mapping[Place, Feed]) -> None:
        while self._under_way:
            await self._under_way.wait()
        self._under_way = ended = Flag(self._clock)
        try:
            longest = self._consumer.longest_metadata
            # A broker that refuses a text for its length lowers the limit.
            while not (stored := await self._store(feeds, longest)):
                if longest <= (longest := self._consumer.longest_metadata):
                    break
        finally:
            self._under_way = None
            ended.set()
        self._hurried = stored and any(feed.checkpoint.crashes.hurries for feed in feeds.values())

    async def _store(self, feeds: Mapping[Place, Feed], longest: int) -> bool:
        feeds = {p: feed for p, feed in feeds.items() if not feed.checkpoint.is_at_rest(longest)}
        drafts = {place: feed.checkpoint.draft(longest) for place, feed in feeds.items()}
        new = {p: draft.commit for p, draft in drafts.items() if feeds[p].checkpoint.is_news(draft)}
        for place in new:
            feeds[place].checkpoint.stored = None  # A commit that times out may still be stored.
        failed = new.keys() - (await self._consumer.commit(new) if new else ())
        for place in drafts.keys() - failed:
            feeds[place].was_stored(drafts[place])
        return not failed
