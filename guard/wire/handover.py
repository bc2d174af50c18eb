"""The text of an offset commit: what a partition's next owner should know beyond the offset.

Any program may have written that text, and any tool may have moved it. So it counts only for the
group, the partition and the offset that it was written for, and otherwise says nothing.
"""

import base64
import re
import zlib
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import accumulate, chain
from operator import sub
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

LARGEST_DETAILS = 2**20
"""In bytes, after decompression."""

UNREAD = "guard:latest"
"""The text of a commit that only notes where the log ended when the guard came to it."""

_TEXT = re.compile(r"(guard:1:(\d{1,19}):(\d{1,9}):([A-Za-z0-9+/=]*)):([0-9a-f]{8})", re.ASCII)


class Address(NamedTuple):
    group: str
    topic: str
    partition: int


class Lineage(NamedTuple):
    """Which log some offsets belong to. Each part is left at its default where it is not known."""

    cluster: str = ""
    topic: str = ""
    """These two are digests of ids. A topic that is made again has a new one."""
    epoch: int = -1
    """Of a leader whose log held all of those offsets."""


class Fence(NamedTuple):
    """From `offset` of a retry log on, the owners before `generation` had lost the partition."""

    generation: int = 0
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Handover:
    offset: int
    end: int = 0
    """All offsets before this one are finished, apart from `unfinished`."""
    unfinished: Sequence[int] = field(default_factory=list)
    """In order, from `offset` up to `end`."""
    newest: int = -1
    """The latest timestamp of the records that it speaks of."""
    crashes: int = 0
    """How many owners in a row have ended without giving the partition up."""
    strikes: Mapping[int, int] = field(default_factory=dict)
    """By offset, how many owners have ended during that record's call."""
    lasted: int = 0
    """The longest that one of those calls had run, with the rest before it, in seconds."""
    unwitnessed: int = 0
    """How many records have had their last strike since a call succeeded."""
    worked: bool = False
    """Some record has finished under those owners."""
    lineage: Lineage = field(default_factory=Lineage)
    fence: Fence = field(default_factory=Fence)
    attempts: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """By offset, the attempt to make next, and in how many seconds."""

    @property
    def reach(self) -> int:
        return max(self.end, self.offset)

    @property
    def progress(self) -> tuple[int, int, Sequence[int]]:
        return self.offset, self.reach, self.unfinished

    @property
    def finished_count(self) -> int:
        """Of all offsets from 0 on."""
        return self.reach - len(self.unfinished)

    def has_finished(self, offset: int) -> bool:
        at = bisect_left(self.unfinished, offset)
        return offset < self.reach and offset not in self.unfinished[at : at + 1]

    def cut_at(self, end: int) -> "Handover":
        """It calls nothing finished from there on."""
        unfinished = self.unfinished[: bisect_left(self.unfinished, end)]
        offset = min(self.offset, end)
        return replace(self, offset=offset, end=min(self.end, end), unfinished=unfinished)


_Int32 = Annotated[int, Field(ge=0, lt=2**31)]


class _Details(BaseModel):
    steps: list[NonNegativeInt] = []
    newest: int = -1
    strikes: dict[PositiveInt, list[NonNegativeInt]] = {}
    lasted: NonNegativeInt = 0
    unwitnessed: NonNegativeInt = 0
    worked: bool = False
    log: tuple[str, str, Annotated[int, Field(ge=-1, lt=2**31)]] = Lineage()
    fence: tuple[_Int32, NonNegativeInt] = Fence()
    attempts: dict[NonNegativeInt, tuple[_Int32, _Int32]] = {}


def is_ours(text: str) -> bool:
    return text.startswith("guard:")


def write(handover: Handover, address: Address, longest: int, least: Handover | None = None) -> str:
    """If it does not fit, it says less. What `least` calls finished is the last to go."""
    forms = (_text(each, address) for each in _shorter(handover, least or Handover(0)))
    return next((text for text in forms if len(text) <= longest), "")


def _shorter(said: Handover, least: Handover) -> Iterator[Handover]:
    yield said
    while said.attempts:
        oldest = sorted(said.attempts.items())[: len(said.attempts) // 2]
        yield (said := replace(said, attempts=dict(oldest)))
    while said.reach > (floor := max(least.reach, said.offset)):
        yield (said := said.cut_at(max(_three_quarters(said), floor)))
    if floor > said.offset:  # An unbroken run of unfinished offsets is shorter than a part of it.
        unfinished = least.unfinished[bisect_left(least.unfinished, said.offset) :]
        yield (said := replace(said, end=floor, unfinished=unfinished))
    while said.strikes:
        worst = sorted(said.strikes.items(), key=lambda each: (-each[1], each[0]))
        yield (said := replace(said, strikes=dict(worst[: len(worst) * 3 // 4])))
    yield (said := replace(said, lineage=Lineage()))
    yield (said := replace(said, fence=Fence()))
    while said.end > said.offset:
        yield (said := said.cut_at(_three_quarters(said)))


def _three_quarters(said: Handover) -> int:
    return said.unfinished[len(said.unfinished) * 3 // 4] if said.unfinished else said.offset


def read(text: str, address: Address, offset: int) -> Handover:
    found = _TEXT.fullmatch(text)
    if not found or int(found[2]) != offset or found[5] != _checksum(found[1], address):
        return Handover(offset)
    try:
        details = _unpack(found[4])
    except (ValueError, zlib.error):
        return Handover(offset)
    *unfinished, end = _offsets(details.steps, offset) or [0]
    strikes = {at: n for n, steps in details.strikes.items() for at in _offsets(steps, offset)}
    crashes = int(found[3]), strikes, details.lasted, details.unwitnessed, details.worked
    log = Lineage(*details.log), Fence(*details.fence)
    attempts = {offset + distance: each for distance, each in details.attempts.items()}
    return Handover(offset, end, unfinished, details.newest, *crashes, *log, attempts)


def _text(handover: Handover, address: Address) -> str:
    body = f"guard:1:{handover.offset}:{handover.crashes}:{_pack(handover)}"
    return f"{body}:{_checksum(body, address)}"


def _checksum(body: str, address: Address) -> str:
    covered = "\n".join(map(str, (*address, body)))
    return f"{zlib.crc32(covered.encode()):08x}"


def _pack(handover: Handover) -> str:
    offset, strikes = handover.offset, handover.strikes
    ahead = [*handover.unfinished, handover.end] if handover.end > offset else []
    if not (ahead or strikes or handover.unwitnessed or handover.attempts):
        return _pack_log(handover.lineage, handover.fence)
    details = _Details(
        steps=_steps(ahead, offset),
        newest=handover.newest,
        strikes={
            count: _steps(sorted(at for at, n in strikes.items() if n == count), offset)
            for count in sorted(set(strikes.values()))
        },
        lasted=handover.lasted,
        unwitnessed=handover.unwitnessed,
        worked=handover.worked,
        log=handover.lineage,
        fence=handover.fence,
        attempts={at - offset: each for at, each in handover.attempts.items()},
    )
    return _encode(details)


@lru_cache
def _pack_log(lineage: Lineage, fence: Fence) -> str:
    """Most commits say no more than this."""
    details = _Details(log=lineage, fence=fence)
    return "" if details == _Details() else _encode(details)


def _encode(details: _Details) -> str:
    packed = zlib.compress(details.model_dump_json(exclude_defaults=True).encode())
    return base64.b64encode(packed).decode()


def _unpack(packed: str) -> _Details:
    if not packed:
        return _Details()
    json = zlib.decompressobj().decompress(base64.b64decode(packed), LARGEST_DETAILS)
    return _Details.model_validate_json(json)


def _steps(offsets: Sequence[int], start: int) -> list[int]:
    """Distances are small and repeat, so they compress to about a byte each."""
    return list(map(sub, offsets, chain([start], offsets)))


def _offsets(steps: Sequence[int], start: int) -> list[int]:
    return list(accumulate(steps, initial=start))[1:]
