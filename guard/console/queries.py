"""What the pages and the metric ask of the archive."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from guard.console import archive
from guard.console.changes import now
from guard.console.database import Session
from guard.console.selection import Selection
from guard.deadletters.letter import Letter

PAGE = 50
TREND_DAYS = 14
MOST_CAUSES = 200

Row = Any
Position = tuple[int, int]
"""A letter's time of failure and its id."""

_END = (2**63 - 1, 0)
_BEFORE = "(failed_at, id) < (:at, :id)"
_FIRST = f"ORDER BY failed_at DESC, id DESC LIMIT {PAGE + 1}"
_ARMS = 200
"""SQLite takes at most 500 in one UNION."""
_LETTERS = (
    "SELECT guard_letters.*, consumer_group, kind, error "
    "FROM guard_letters JOIN guard_causes ON guard_causes.id = cause"
)


@dataclass
class Cause:
    row: Row
    letters: int = 0
    """In the selection."""
    trend: list[int] = field(default_factory=lambda: [0] * TREND_DAYS)
    """Failures a day up to today, whatever has become of them."""


@dataclass(frozen=True)
class Detail:
    row: Row
    letter: Letter
    history: list[Row]
    relatives: list[Row]
    """The same record's failures before and after a redrive."""


def causes(session: Session, selection: Selection) -> list[Cause]:
    """Those that have letters in the selection or failures in the trend, most letters first."""
    where, given = selection.on_causes()
    rows = session.run(f"SELECT * FROM guard_causes WHERE {where}", **given)
    found = {row.id: Cause(row) for row in rows}
    for cause, letters in _counts(session, selection).items():
        if cause in found:
            found[cause].letters = letters
    first = now() // archive.DAY - TREND_DAYS + 1
    days = "SELECT cause, day, sum(letters) FROM guard_tallies WHERE day >= :first GROUP BY 1, 2"
    for cause, day, letters in session.run(days, first=first):
        if cause in found and day - first < TREND_DAYS:
            found[cause].trend[day - first] = int(letters)
    shown = (c for c in found.values() if c.letters or (any(c.trend) and not selection.q))
    return sorted(shown, key=lambda cause: (-cause.letters, -sum(cause.trend), cause.row.id))


def cause(session: Session, selection: Selection) -> Row:
    query = "SELECT * FROM guard_causes WHERE id = :id"
    return session.run(query, id=int(selection.cause)).first() if selection.cause else None


def count(session: Session, selection: Selection) -> int:
    return sum(_counts(session, selection).values())


def by_state(session: Session, selection: Selection) -> dict[str, int]:
    where, given = replace(selection, state="all").on_tallies()
    query = f"SELECT state, sum(letters) FROM guard_tallies WHERE {where} GROUP BY state"
    return {state: int(letters) for state, letters in session.run(query, **given)}


def page(session: Session, selection: Selection, after: Position | None) -> list[Row]:
    """The latest that come before `after`. One more than a page, if there are more."""
    found = (_searched if selection.q else _latest)(session, selection, after or _END)
    ids = [id for _, id in sorted(found, reverse=True)[: PAGE + 1]]
    rows = session.run(f"{_LETTERS} WHERE guard_letters.id IN :ids", ids=ids) if ids else []
    return sorted(rows, key=lambda row: (row.failed_at, row.id), reverse=True)


def _searched(session: Session, selection: Selection, after: Position) -> Iterator[Position]:
    where, given = selection.on_letters()
    query = f"SELECT failed_at, id FROM guard_letters WHERE {where} AND {_BEFORE} {_FIRST}"
    return map(tuple, session.run(query, **given, at=after[0], id=after[1]))


def _latest(session: Session, selection: Selection, after: Position) -> Iterator[Position]:
    """The tallies tell which causes can be on the page, and the index gives the latest of each.

    So the work is the same whether the selection is most of the archive or a few rows in it.
    """
    where, given = selection.on_tallies()
    tallies = f"guard_tallies WHERE {where} AND letters > 0 AND day <= :day"
    given["day"] = after[0] // archive.DAY
    per_day = f"SELECT day, sum(letters) FROM {tallies} GROUP BY day ORDER BY day DESC"
    if not (days := session.run(per_day, **given).all()):
        return
    # The day of `after` does not count, since earlier pages may have shown all of it.
    totals = accumulate(letters * (day < given["day"]) for day, letters in days)
    first = next((row.day for row, n in zip(days, totals, strict=True) if n > PAGE), days[-1].day)
    query = f"SELECT DISTINCT cause, state FROM {tallies} AND day >= :first"
    arms = [
        f"SELECT * FROM (SELECT failed_at, id FROM guard_letters WHERE cause = {cause:d} AND "
        f"state = '{state}' AND failed_at >= :start AND {_BEFORE} {_FIRST}) AS arm"
        for cause, state in session.run(query, **given, first=first)
    ]
    at, id = min(after, ((days[0].day + 1) * archive.DAY, 0))
    for index in range(0, len(arms), _ARMS):
        query = f"{' UNION ALL '.join(arms[index : index + _ARMS])} {_FIRST}"
        yield from map(tuple, session.run(query, start=first * archive.DAY, at=at, id=id))


def choices(session: Session) -> dict[str, list[str]]:
    """What the filter offers."""
    rows = session.run("SELECT DISTINCT consumer_group, topic, kind FROM guard_causes").all()
    return {
        name: sorted({row[index] for row in rows} - {""})
        for index, name in enumerate(("group", "topic", "kind"))
    }


def detail(session: Session, id: int) -> Detail | None:
    row = session.run(f"{_LETTERS} WHERE guard_letters.id = :id", id=id).first()
    letter = archive.load(session, [id]).get(id)
    if row is None or letter is None:
        return None
    history = session.run("SELECT * FROM guard_history WHERE letter = :id ORDER BY step", id=id)
    near = [f"{letter.lineage}.{letter.redrives + step}" for step in (-1, 1)]
    relatives = "SELECT id, redrives FROM guard_letters WHERE fingerprint IN :near ORDER BY 2"
    return Detail(row, letter, list(history), list(session.run(relatives, near=near)))


def unresolved(session: Session) -> list[tuple[str, str, int]]:
    """By group and origin topic."""
    rows = session.run(
        "SELECT consumer_group, topic, sum(letters) FROM guard_causes LEFT JOIN guard_tallies "
        "ON cause = id AND state IN ('open', 'queued') GROUP BY 1, 2"
    )
    return [(group, topic, int(letters or 0)) for group, topic, letters in rows]


def _counts(session: Session, selection: Selection) -> dict[int, int]:
    if selection.q:
        where, given = selection.on_letters()
        query = f"SELECT cause, count(*) FROM guard_letters WHERE {where} GROUP BY cause"
    else:
        where, given = selection.on_tallies()
        query = f"SELECT cause, sum(letters) FROM guard_tallies WHERE {where} GROUP BY cause"
    return {cause: int(letters) for cause, letters in session.run(query, **given)}
