"""A value on the detail page: how it is shown, and how it is edited."""

import base64
import json
import re

from guard import values
from guard.deadletters import text

SHOWN = 100_000
"""Characters. The rest is a download."""
LARGEST_EDIT = 2**20
FORMS = ("json", "text", "base64")

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:]+')
_DEEPEST = 20


def shown(data: bytes | None) -> str:
    if data and len(data) <= SHOWN and form_of(data) == "json":
        return text.visible(_indented(data.decode()))
    return "(empty)" if data == b"" else text.preview(data, SHOWN)


def form_of(data: bytes) -> str:
    """Text only if a browser's text box would hand it back unchanged."""
    try:
        decoded = data.decode()
    except UnicodeDecodeError:
        return "base64"
    if "\r" in decoded or "\0" in decoded:
        return "base64"
    return "text" if _json_problem(decoded) else "json"


def editable(data: bytes | None) -> tuple[str, str] | None:
    """The text to edit and its form, or None for a value that is too large."""
    data = data or b""
    if len(data) > LARGEST_EDIT:
        return None
    form = form_of(data)
    return (base64.b64encode(data) if form == "base64" else data).decode(), form


def edited(typed: str, form: str) -> bytes:
    """Raises `ValueError` with a message for the person."""
    form = values.choice(form, FORMS)
    typed = typed.replace("\r\n", "\n")  # A browser sends every line break so.
    if form == "json" and (problem := _json_problem(typed)):
        raise ValueError(f"it is not JSON ({problem}). Mend it, or send it as text")
    try:
        data = (
            base64.b64decode("".join(typed.split()), validate=True)
            if form == "base64"
            else typed.encode()
        )
    except ValueError:
        raise ValueError("it is not Base64") from None
    if len(data) > LARGEST_EDIT:
        raise ValueError(f"it is larger than {LARGEST_EDIT // 2**20} MiB")
    return data


def _json_problem(typed: str) -> str | None:
    try:
        json.loads(typed, parse_int=str)
    except json.JSONDecodeError as error:
        return f"{error.msg} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        return "it is nested too deeply"
    return None


def _indented(document: str) -> str:
    """Token by token, because parsing would show an amount of 10.10 as 10.1."""
    parts: list[str] = []
    depth = 0
    for token in _TOKEN.findall(document):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        new_line = "\n" + "  " * min(depth, _DEEPEST)
        if token in ("{", "[", ","):
            parts += token, new_line
        elif token in ("}", "]"):
            parts += new_line, token
        else:
            parts.append(": " if token == ":" else token)
    return "".join(parts)
