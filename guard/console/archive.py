"""Puts dead letters in the database, and takes them out again."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from guard.console.database import Database, Session
from guard.deadletters import text
from guard.deadletters.letter import Letter, size_of
from guard.deadletters.parse import parse
from guard.wire import envelope
from guard.wire.message import Message

DAY = 86_400_000
SEARCHED = 2000
"""Characters of a value that a search looks at."""

_LATEST = 253_402_300_799_000
"""The end of the year 9999."""


def store(database: Database, batch: Sequence[Letter]) -> None:
    """Stores the new ones, and how far each partition has been read, in one transaction."""
    records = [letter.record for letter in batch]
    letters: dict[str, Letter] = {}
    for letter in batch:
        letters.setdefault(letter.id, letter)
    with database.writing() as session:
        known = "SELECT fingerprint FROM guard_letters WHERE fingerprint IN :ids"
        for id in session.run(known, ids=list(letters)).scalars():
            del letters[id]
        _insert(session, list(letters.values()))
        last = {(record.topic, record.partition): _place(record) for record in records}
        session.insert(
            "guard_positions",
            list(last.values()),
            "ON CONFLICT (dlt_topic, dlt_partition) DO UPDATE "
            "SET dlt_offset = excluded.dlt_offset, dlt_timestamp = excluded.dlt_timestamp",
        )


def positions(database: Database) -> dict[tuple[str, int], tuple[int, int]]:
    """The offset and timestamp of the last record stored, by topic and partition."""
    with database.reading() as session:
        rows = session.run("SELECT * FROM guard_positions")
        return {(r.dlt_topic, r.dlt_partition): (r.dlt_offset, r.dlt_timestamp) for r in rows}


def load(session: Session, ids: list[int]) -> dict[int, Letter]:
    letters = {}
    for row in session.run("SELECT * FROM guard_records WHERE letter IN :ids", ids=ids):
        stored = json.loads(row.record_headers)
        headers = tuple((name, envelope.decode(value, how)) for name, value, how in stored)
        place = row.dlt_topic, row.dlt_partition, row.dlt_offset, row.dlt_timestamp
        letters[row.letter] = parse(Message(*place, row.record_key, row.record_value, headers))
    return letters


def tally(session: Session, changes: Mapping[tuple[int, int, str], int]) -> None:
    """Adds to the counts, by cause, day and state."""
    session.insert(
        "guard_tallies",
        [{"cause": c, "day": d, "state": s, "letters": n} for (c, d, s), n in changes.items()],
        "ON CONFLICT (cause, day, state) DO UPDATE "
        "SET letters = guard_tallies.letters + excluded.letters",
    )


def _insert(session: Session, letters: list[Letter]) -> None:
    last_id = session.counter("letter")
    causes: dict[int, dict[str, Any]] = {}
    counts: Counter[tuple[int, int, str]] = Counter()
    rows, records = [], []
    for id, letter in enumerate(letters, last_id + 1):
        cause, record = _cause(letter), letter.record
        rows.append(_row(id, letter, cause))
        # Partitions come one after another, so the last of a batch need not be the latest.
        if cause["latest_at"] >= causes.get(cause["id"], cause)["latest_at"]:
            causes[cause["id"]] = cause
        counts[cause["id"], cause["latest_at"] // DAY, "open"] += 1
        headers = [(name, *envelope.encode(value)) for name, value in record.headers]
        records.append(
            {
                "letter": id,
                **_place(record),
                "size": size_of(record),
                "record_key": record.key,
                "record_headers": json.dumps(headers),
                "record_value": record.value,
            }
        )
    session.insert("guard_letters", rows)
    session.insert("guard_records", records)
    session.insert(
        "guard_causes",
        list(causes.values()),
        "ON CONFLICT (id) DO UPDATE "
        "SET latest_reason = excluded.latest_reason, latest_at = excluded.latest_at "
        "WHERE guard_causes.latest_at <= excluded.latest_at",
    )
    tally(session, counts)
    session.set_counter("letter", last_id + len(letters))


def _cause(letter: Letter) -> dict[str, Any]:
    names = {
        "consumer_group": text.cut(letter.group, 300),
        "topic": letter.original.topic,
        "kind": text.cut(letter.kind, 40),
        "error": text.cut(letter.error, 300),
    }
    digest = hashlib.blake2b("\0".join(names.values()).encode(), digest_size=8).digest()
    return {
        "id": int.from_bytes(digest) >> 1,
        **names,
        "latest_reason": text.line(letter.reason, 300),
        "latest_at": min(max(letter.failed_at, 0), _LATEST),
    }


def _row(id: int, letter: Letter, cause: Mapping[str, Any]) -> dict[str, object]:
    original, reason = letter.original, cause["latest_reason"]
    key, value = text.preview(original.key, 200), text.preview(original.value, SEARCHED)
    return {
        "id": id,
        "fingerprint": letter.id,
        "cause": cause["id"],
        "failed_at": cause["latest_at"],
        "state": "open",
        "redrives": letter.redrives,
        "origin_topic": original.topic,
        "origin_partition": original.partition,
        "origin_offset": original.offset,
        "key_preview": key,
        "value_preview": text.line(value, 200),
        "reason": reason,
        # Folded here, because SQLite knows the case of ASCII only.
        "searchable": "\n".join((key, letter.origin, cause["error"], reason, value)).casefold(),
    }


def _place(record: Message) -> dict[str, object]:
    return {
        "dlt_topic": record.topic,
        "dlt_partition": record.partition,
        "dlt_offset": record.offset,
        "dlt_timestamp": record.timestamp,
    }
