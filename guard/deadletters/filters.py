"""Which dead letters a command is about."""

import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from guard.api import values
from guard.api.failure import Kind
from guard.deadletters.letter import Letter
from guard.deadletters.text import line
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
    _seen: set[tuple[str, str, str]] = field(default_factory=set, init=False, repr=False)
    _found: set[str] = field(default_factory=set, init=False, repr=False)

    def matches(self, letter: Letter) -> bool:
        """Also notes what there is, for `unknown_names` and `empty_places`."""
        self._seen.add((letter.group, letter.original.topic, letter.error))
        if self.places and letter.place in self.places:
            self._found.add(letter.place)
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

    def unknown_names(self) -> Iterator[str]:
        """A message for each name that no letter had, which may be a typing error."""
        asked = {"group": self.groups, "origin": self.origins, "error": self.errors}
        for index, (what, names) in enumerate(asked.items()):
            known = {seen[index] for seen in self._seen}
            same = _names if what == "error" else str.__eq__
            for name in sorted(names):
                if known and not any(same(name, each) for each in known):
                    near = values.suggestion(name, known) or values.suggestion(name.lower(), known)
                    yield line(f"No dead letter has the {what} {name!r}{near}", 1000)

    def empty_places(self) -> list[str]:
        return sorted(set(self.places) - self._found)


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
    r"""The text itself, and for `hex:00ff`, or `\x00\xff` as a list shows it, those bytes too."""
    typed = value.encode(errors="surrogateescape")
    keys = {typed, re.sub(rb"\\x([0-9a-f]{2})", lambda byte: bytes([int(byte[1], 16)]), typed)}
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
    if "[" in value and found[1] not in topics:
        raise ValueError(
            f"{found[0][:300]} is where a record came from: give its PLACE in the dead-letter "
            f"topic, which `guard dlt list --origin {found[1][:300]}` prints"
        )
    return found[1] or next(iter(topics)), int(found[2]), int(found[3])
