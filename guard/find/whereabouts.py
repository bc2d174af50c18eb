"""Puts together what Kafka and the replicas say of one record."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from guard.api.status import Waiting
from guard.deadletters.letter import Letter
from guard.find.group import Group
from guard.fleet import waits
from guard.policy.cluster.questions import Position, Sighting
from guard.wire import envelope
from guard.wire.headers import Hop

State = Literal["unread", "running", "waiting", "unfinished", "dead_letter", "finished", "unknown"]


@dataclass
class Trace:
    """All that has been seen of one record."""

    origin: Position
    timestamp: int
    value: str | None = None
    copies: list[tuple[Position, int, int, int]] = field(default_factory=list)
    """Unfinished by the commits: where each is, its attempt, its time and when it is due."""
    sighting: tuple[str, Sighting] | None = None
    letter: Letter | None = None
    redriven: bool = False

    def add_copy(self, at: Position, hop: Hop, timestamp: int) -> None:
        self.copies.append((at, hop.attempt, timestamp, hop.due))


class Whereabouts(BaseModel):
    record: str
    written_at: datetime | None
    state: State = "finished"
    """`unfinished` is unread, running or waiting, and `unknown` is finished or further on."""
    was_read: bool | None = None
    """Of one that is not finished. None if the commits do not show it."""
    replica: str | None = None
    place: str | None = None
    """Of its copy or its dead letter."""
    waits_for: Waiting | None = None
    since: datetime | None = None
    attempt: int | None = None
    next_at: datetime | None = None
    error: str | None = None
    redriven: bool = False
    value: str | None = None

    def sentence(self, when: Callable[[datetime], str]) -> str:
        """To follow its state."""
        opening = {
            "unread": "Its replica has not read it yet"
            if self.was_read is False
            else "It is read when a consumer starts. Kafka does not show whether it has been tried",
            "running": "It is in a call",
            "waiting": f"It waits for {_cause(self)}",
            "unfinished": "It has been read, and is running or waiting"
            if self.was_read
            else "It is unread, running or waiting",
            "dead_letter": f"It is in the dead-letter topic, at {self.place}",
            "finished": "The group is done with it",
            "unknown": "It has left its topic, and may be in a part that was not searched",
        }
        parts = [opening[self.state]]
        parts += [f"since {when(self.since)}"] if self.since else []
        parts += [f"on attempt {self.attempt}"] if self.attempt else []
        parts += [f"after {self.error}"] if self.error else []
        parts += [f"in {self.place}"] if self.place and self.state != "dead_letter" else []
        parts += [f"on the replica {self.replica}"] if self.replica else []
        said = ", ".join(parts) + "." + " It has been redriven." * self.redriven
        if self.state == "unfinished":
            return f"{said} Only its replica knows which and why, and it could not be asked."
        probed = self.waits_for is not None and self.waits_for.why == "open"
        next_step = "The next probe is at" if probed else "It runs next at"
        return f"{said} {next_step} {when(self.next_at)}." if self.next_at else said


def _cause(found: Whereabouts) -> str:
    if found.waits_for:
        return waits.words(found.waits_for)
    return "its turn in a retry topic" if found.place else "a consumer to start"


def coordinates(position: Position) -> str:
    return "{}[{}]@{}".format(*position)


def locate(
    trace: Trace, group: Group, positions: Mapping[tuple[str, int], int], searched: bool
) -> Whereabouts:
    """`positions` are the live replicas'. `searched` if no copy or letter can have been missed."""

    def is_open(at: Position) -> bool:
        """What a replica has read and does not hold is finished, though not yet committed."""
        return not group.has_finished(*at) and at[2] >= positions.get(at[:2], 0)

    origin, letter = trace.origin, trace.letter
    found = Whereabouts(
        record=coordinates(origin),
        written_at=envelope.to_time(trace.timestamp),
        redriven=trace.redriven,
        value=trace.value,
    )
    if trace.sighting:
        (found.replica, seen), found.was_read = trace.sighting, True
        found.state = "waiting" if seen.waits_for else "running"
        found.place = coordinates(seen.copy_at) if seen.copy_at else None
        found.waits_for, found.since, found.next_at = seen.waits_for, seen.since, seen.next_at
        found.attempt, found.error = seen.attempt, seen.error
    elif copies := [copy for copy in trace.copies if is_open(copy[0])]:
        at, found.attempt, written, due = max(copies, key=lambda copy: copy[2])
        found.was_read, found.place, found.since = True, coordinates(at), envelope.to_time(written)
        found.next_at = envelope.to_time(due) if due > time.time() * 1000 else None
        may_run = group.running and at[:2] not in positions and not found.next_at
        found.state = "unfinished" if may_run else "waiting"
    elif is_open(origin) and origin[:2] in positions:
        found.state, found.was_read = "unread", False
    elif is_open(origin):
        found.was_read = group.has_passed(*origin) or None
        found.state = "unfinished" if group.running else "waiting" if found.was_read else "unread"
    elif letter and not trace.redriven:
        found.state, found.place = "dead_letter", letter.place
        found.since, found.attempt = envelope.to_time(letter.failure_time), letter.attempts
        found.error = letter.error or None
    elif not searched:
        found.state = "unknown"
    return found
