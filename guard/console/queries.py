"""What the pages and the metric ask of the archive."""

from dataclasses import dataclass, field, replace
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


def page(session: Session, selection: Selection, after: tuple[int, int] | None) -> list[Row]:
    """The latest that follow a time and an id. One more than a page, if there are more."""
    where, given = selection.on_tallies()
    span = f"SELECT min(day), max(day) FROM guard_tallies WHERE {where} AND letters > 0"
    first, last = session.run(span, **given).one()
    if first is None:
        return []
    where, given = selection.on_letters()
    # A search reads every row, which is quicker in the table's order than in the index's.
    time = "failed_at + 0" if selection.q else "failed_at"
    end = (last + 1) * archive.DAY, 0
    given["start"], (given["at"], given["id"]) = first * archive.DAY, min(after or end, end)
    query = (
        f"SELECT id FROM guard_letters WHERE {where} AND {time} BETWEEN :start AND :at "
        f"AND (failed_at < :at OR id < :id) ORDER BY {time} DESC, id DESC LIMIT {PAGE + 1}"
    )
    ids = list(session.run(query, **given).scalars())
    rows = session.run(f"{_LETTERS} WHERE guard_letters.id IN :ids", ids=ids) if ids else []
    return sorted(rows, key=lambda row: (row.failed_at, row.id), reverse=True)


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
