"""How `guard dlt` prints for people. All that comes from a record is escaped."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from guard.deadletters import text
from guard.deadletters.letter import Letter, time_text

Row = Mapping[str, Any]


def summary(letter: Letter, redriven: bool) -> dict[str, Any]:
    key = letter.original.key
    return {
        "place": letter.place,
        "failed": time_text(letter.failed_at),
        "group": letter.group,
        "origin": letter.origin,
        "key": None if key is None else text.preview(key, 200),
        "kind": letter.kind,
        "error": letter.error,
        "redrives": letter.redrives,
        "redriven": redriven,
        "reason": text.line(letter.reason, 200),
    }


def print_list(rows: Sequence[Row], total: int) -> None:
    _table(rows)
    more = f"The latest {len(rows):,} of {total:,}: narrow the filter, or raise --limit."
    print(more if total > len(rows) else _total(total))


def print_stats(rows: Sequence[Row], total: int) -> None:
    _table(rows)
    print(_total(total))


def print_letter(letter: Letter, redriven: bool) -> None:
    original = letter.original
    facts = {
        **summary(letter, redriven),
        "format": letter.format,
        "attempts": letter.attempts,
        "instance": letter.instance,
    }
    del facts["key"], facts["reason"]
    for name, value in facts.items():
        print(f"{name.capitalize():<10}{_cell(name, value, 1000)}")
    headers = (f"{name}: {_whole(value)}" for name, value in original.headers)
    sections = {
        "Reason": letter.reason,
        "Key": _whole(original.key),
        "Headers": "\n".join(header.replace("\n", "\\n") for header in headers),
        "Value": _whole(original.value),
        "Stack trace": letter.trace,
    }
    for title, body in sections.items():
        if body:
            print(f"\n{title}\n  " + text.visible(body.rstrip("\n")).replace("\n", "\n  "))


def _whole(data: bytes | None) -> str:
    if not data:
        return "(null)" if data is None else "(empty)"
    return data.decode(errors="backslashreplace")


def _total(total: int) -> str:
    return f"{text.counted(total)}." if total else "No dead letters match."


def _cell(column: str, value: object, most: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value and column in ("failed", "first", "last"):
        return f"{str(value)[:19]}Z"
    return "-" if value in (None, "") else text.line(str(value), most)


def _table(rows: Sequence[Row]) -> None:
    """A row is one line at any width, for grep, and so that a place can be copied whole."""
    if not rows:
        return
    most = {"key": 40, "reason": 80}
    lines = [[column.upper() for column in rows[0]]]
    lines += [[_cell(c, value, most.get(c, 300)) for c, value in row.items()] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        print("  ".join(map(set_cell_size, cells, widths)).rstrip())
