"""Which dead letters a command is about."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

from guard import values
from guard.deadletters.letter import Letter
from guard.policy.failure import Kind
from guard.wire import envelope

_PLACE = re.compile(r"(?:([\w.-]+)[:\[])?(\d{1,9})(?:[:@]|\]@)(\d{1,18})", re.ASCII)


@dataclass(frozen=True)
class Filter:
    """A letter must match every field that is set, and any one of a field's values."""

    groups: Collection[str] = ()
    origins: Collection[str] = ()
    kinds: Collection[str] = ()
    errors: Collection[str] = ()
    keys: Collection[bytes] = field(default=(), repr=False)
    places: Collection[str] = ()
    since: int | None = None
    until: int | None = None

    def matches(self, letter: Letter) -> bool:
        return (
            (not self.groups or letter.group in self.groups)
            and (not self.origins or letter.original.topic in self.origins)
            and (not self.kinds or letter.kind in self.kinds)
            and (not self.errors or any(_names(typed, letter.error) for typed in self.errors))
            and (not self.keys or letter.original.key in self.keys)
            and (not self.places or letter.place in self.places)
            and (self.since is None or letter.failed_at >= self.since)
            and (self.until is None or letter.failed_at < self.until)
        )


def _names(typed: str, error: str) -> bool:
    """A type may be given without its module."""
    return f".{error.lower()}".endswith(f".{typed.lower()}")


def read_kind(value: object) -> str:
    return values.choice(re.sub(r"[- ]", "_", str(value).strip()), Kind)


def read_time(value: object) -> int:
    """Milliseconds since the epoch, from `2h` (ago) or an ISO date or time, in UTC by default."""
    text = str(value).strip()
    try:
        if re.match(r"\d{4}-", text):
            moment = datetime.fromisoformat(text.upper().removesuffix("UTC").strip())
            return envelope.to_milliseconds(moment.replace(tzinfo=moment.tzinfo or UTC))
        # A bare number could be seconds ago, a year or a Unix time.
        if text[-1:].isalpha():
            return round((time.time() - values.duration(text.lower().removesuffix("ago"))) * 1000)
    except ValueError:
        pass
    raise ValueError(
        f"{text[:100]!r} is not a time: write an age such as 2h or 7d, "
        "or a UTC time such as 2025-03-01 or 2025-03-01T14:30"
    )


def read_keys(value: str) -> set[bytes]:
    """The text itself, and for `hex:00ff` those bytes too."""
    keys = {value.encode(errors="surrogateescape")}
    if found := re.fullmatch(r"(?i)hex:((?:[0-9a-f]{2})+)", value):
        keys.add(bytes.fromhex(found[1]))
    return keys


def read_place(value: str, topics: Collection[str]) -> tuple[str, int, int]:
    """`topic:partition:offset`, where the topic may be left out if there is only one."""
    found = _PLACE.fullmatch(value.strip())
    if not found or not (found[1] or len(topics) == 1):
        raise ValueError(
            f"{value[:300]!r} is not a place in a dead-letter topic: "
            "write TOPIC:PARTITION:OFFSET, as `guard dlt list` prints it"
        )
    return found[1] or next(iter(topics)), int(found[2]), int(found[3])
