"""What is committed for one log: its offset, and a text for its next owner."""

from collections.abc import Mapping
from typing import NamedTuple

from guard.policy.partitions.crashes import Crashes
from guard.policy.partitions.progress import Progress
from guard.policy.partitions.records import Log, Partition, RetryLog
from guard.runtime.clock import Clock
from guard.runtime.ports import Commit, Start
from guard.wire import handover
from guard.wire.handover import Address, Fence, Handover
from guard.wire.message import Message

REFRESH_EVERY = 3600.0
"""Kafka lets a group's offsets expire for the topics that it does not subscribe to."""


class Draft(NamedTuple):
    commit: Commit
    version: int
    """Of `Crashes`."""


Parting = tuple[Handover, Handover]
"""What the broker had confirmed when a log was given up, and what was finished by then."""


class Checkpoint:
    def __init__(
        self, address: Address, start: Start, log: Log, partition: Partition, clock: Clock
    ) -> None:
        inherited = handover.read(start.metadata, address, start.position)
        self.address = address
        self.crashes = Crashes(log, partition.ordering, inherited, clock.now())
        self.progress = Progress(log, partition, inherited)
        self.stored = None if start.committed is None else Commit(start.committed, start.metadata)
        """None if it is not known what the broker holds."""
        self.stored_version = 0
        self.lineage = inherited.lineage
        """The consumer's, kept here since the last commit comes after it has let go."""
        self._log = log
        self._partition = partition
        self._confirmed = Commit(start.position, start.metadata)
        self._stored_at = clock.now()
        self._clock = clock
        self._attempts: dict[int, tuple[int, int]] = {}
        self._latest: tuple[tuple[object, object], Commit] | None = None

    @property
    def watches_calls(self) -> bool:
        return self.crashes.watches_calls or self.is_awaited

    @property
    def is_awaited(self) -> bool:
        """No call may start before the next commit."""
        return self.stored_version < self.crashes.version

    def confirmed(self) -> Handover:
        return handover.read(self._confirmed.metadata, self.address, self._confirmed.offset)

    def give_up(self, crashed: bool) -> None:
        self.crashes.give_up(crashed)
        self._attempts, self._latest = self.progress.attempts(self._clock.now()), None

    def cut_at(self, cut: int) -> Start:
        """Where to begin again if the offsets from `cut` on now mean other records."""
        kept, longest = self.progress.finished().cut_at(cut), handover.LARGEST_DETAILS
        return Start(kept.offset, None, handover.write(kept, self.address, longest))

    def is_at_rest(self, longest: int) -> bool:
        """A draft would be what is stored. Most of many partitions are, and drafts are dear."""
        if self._log.tier or self.crashes.before or self.watches_calls or not self._latest:
            return False
        (state, _), commit = self._latest
        return commit == self.stored and state == self._state(longest)

    def is_news(self, draft: Draft) -> bool:
        stale = self._log.tier and self._clock.now() > self._stored_at + REFRESH_EVERY
        return bool(stale) or draft.commit != self.stored

    def was_stored(self, draft: Draft) -> None:
        self._stored_at = self._stored_at if self.stored else self._clock.now()
        self.stored = self._confirmed = draft.commit
        self.stored_version = draft.version

    def still_to_do(self, records: list[Message]) -> list[Message]:
        if self.progress.is_disproved_by(records):
            self.progress = Progress(self._log, self._partition, Handover(self._log.position))
            self._confirmed = Commit(self._log.position)
            self.crashes.strikes.clear()
        to_do = self.progress.still_to_do(records)
        if len(to_do) < len(records):
            self.crashes.passed_over(max({r.offset for r in records} - {r.offset for r in to_do}))
        return to_do

    def draft(self, longest: int) -> Draft:
        """What would be right to commit now, with a text of at most `longest` characters."""
        log, crashes = self._log, self.crashes.if_it_ends_now(self._clock.now())
        state = self._state(longest), crashes
        if self._latest is None or self._latest[0] != state:
            done, fence = self.progress.finished(), self.progress.inherited.fence
            if isinstance(log, RetryLog) and log.position >= log.inherited_end:
                fence = Fence(self._partition.generation, log.inherited_end)
            rest = *crashes, self.lineage, fence, self._attempts
            said = Handover(done.offset, done.end, done.unfinished, done.newest, *rest)
            # Keys have gone on because of what a retry log's commit has said, so it says no less.
            least = self.confirmed() if log.tier else None
            text = handover.write(said, self.address, longest, least)
            self._latest = state, Commit(done.offset, text)
        return Draft(self._latest[1], self.crashes.version)

    def _state(self, longest: int) -> object:
        """Records come in only as the position moves, so the first two tell any change in them."""
        return self._log.position, len(self._log.unfinished), longest, self.lineage


def continue_from(partings: Mapping[Checkpoint, Parting]) -> None:
    """A partition is back, and the broker may have missed the last commit of its time here.

    What was finished then counts if it is all that the broker's commits lack, and is in one log.
    Else a call that blocks past the session timeout would pass between replicas for ever.
    """
    for checkpoint, (confirmed, finished) in partings.items():
        known = (confirmed if each is checkpoint else own for each, (_, own) in partings.items())
        found = (each.progress.inherited for each in partings)
        same = all(a.progress == b.progress for a, b in zip(known, found, strict=True))
        # A text that is missing is someone's wish to read again.
        if same and checkpoint.progress.inherited.crashes:
            checkpoint.progress.untold = finished
