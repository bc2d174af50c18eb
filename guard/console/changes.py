"""Every change of a letter's state. Each one writes its history and keeps the tallies right.

open ──> queued ──> replayed        A replayed letter never opens again: if the record
 │ ^───────┘                        fails once more, that is a new letter.
 └<──> ignored
"""

import time
from collections import Counter
from dataclasses import dataclass, field

from guard.console import archive
from guard.console.database import Database, Session
from guard.console.selection import Clause
from guard.deadletters import text
from guard.deadletters.targets import Way

LONGEST_NOTE = 500

_MOVES = {
    "queued": (["open"], "queued"),
    "corrected": (["open"], "queued"),
    "ignored": (["open"], "ignored"),
    "reopened": (["ignored", "queued"], "open"),
    "refused": (["open", "queued"], "open"),
    "replayed": (["open", "queued", "ignored"], "replayed"),
}
"""For each action, the states that it applies to, and the one that it leaves."""


@dataclass(frozen=True)
class Change:
    action: str
    actor: str
    note: str = ""
    way: Way | None = None
    value: bytes | None = field(default=None, repr=False)
    """What to send in place of the original's value, or of each `part` in it."""
    part: bytes | None = field(default=None, repr=False)


def now() -> int:
    return time.time_ns() // 10**6


def by_id(ids: list[int]) -> Clause:
    return "id IN :ids", {"ids": ids}


def by_fingerprint(fingerprints: list[str]) -> Clause:
    return "fingerprint IN :fingerprints", {"fingerprints": fingerprints}


def apply(database: Database, change: Change, which: Clause) -> int:
    """Returns how many it changed. Those in a state that it does not apply to are left alone."""
    sources, state = _MOVES[change.action]
    where, given = f"({which[0]}) AND state IN :sources", {**which[1], "sources": sources}
    note, at = text.line(change.note, LONGEST_NOTE), now()
    with database.writing() as session:
        if not (moved := _retally(session, (where, given), state)):
            return 0
        step = session.counter("step") + 1
        session.set_counter("step", step)
        session.run(
            "INSERT INTO guard_history "
            "(letter, step, at, action, actor, note, new_value, old_part) "
            "SELECT id, :step, :at, :action, :actor, :note, :value, :part "
            f"FROM guard_letters WHERE {where}",
            **given,
            step=step,
            at=at,
            action=change.action,
            actor=text.line(change.actor, 100),
            note=note,
            value=change.value,
            part=change.part,
        )
        session.run(
            "UPDATE guard_letters SET state = :new_state, resolved_at = :resolved_at, way = :way, "
            f"correction = :correction, trouble = :trouble WHERE {where}",
            **given,
            new_state=state,
            resolved_at=at if state in ("replayed", "ignored") else None,
            way=change.way,
            correction=None if change.value is None else step,
            trouble=note if change.action == "refused" else None,
        )
        return moved


def prune(database: Database, before: int, most: int = 2000) -> int:
    """Deletes some of the letters that were resolved before that time, and returns how many."""
    with database.writing() as session:
        query = "SELECT id FROM guard_letters WHERE resolved_at < :before LIMIT :most"
        if ids := list(session.run(query, before=before, most=most).scalars()):
            _retally(session, by_id(ids), None)
            for table, column in (("history", "letter"), ("records", "letter"), ("letters", "id")):
                session.run(f"DELETE FROM guard_{table} WHERE {column} IN :ids", ids=ids)
            session.run("DELETE FROM guard_tallies WHERE letters = 0")
            # The cause stays, so that its metric reads 0. Its reason may quote a payload.
            session.run(
                "UPDATE guard_causes SET latest_reason = '' "
                "WHERE id NOT IN (SELECT cause FROM guard_tallies)"
            )
        return len(ids)


def _retally(session: Session, which: Clause, new_state: str | None) -> int:
    counts = session.run(
        f"SELECT cause, failed_at / {archive.DAY}, state, count(*) FROM guard_letters "
        f"WHERE {which[0]} GROUP BY 1, 2, 3",
        **which[1],
    ).all()
    changes: Counter[tuple[int, int, str]] = Counter()
    for cause, day, state, letters in counts:
        changes[cause, day, state] -= letters
        if new_state:
            changes[cause, day, new_state] += letters
    archive.tally(session, changes)
    return sum(letters for *_, letters in counts)
