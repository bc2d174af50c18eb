"""Gives a `Decimal` every digit of a JSON number, which pydantic would first round to a float.

pydantic reads a number in quotes exactly. So those that its schema leads to a `Decimal` get
quotes, and it validates the rest of the document as it would have.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

Schema = Mapping[str, Any]

# It also finds some text in strings, which only costs time.
_FRACTION = re.compile(rb"(?<![^\s:,\[])-?\d+(?:\.\d+|(?=[eE]))(?:[eE][-+]?\d+)?(?![^\s,\]}])")
_SEES_THE_INPUT = ("function-before", "function-wrap", "function-plain", "chain")


def keeping_digits(schema: Schema, parse: Callable[[bytes], object]) -> Callable[[bytes], object]:
    """`parse` validates JSON by this core schema. Without a `Decimal` it is returned as it is."""
    definitions = {node["ref"]: node for node in _nodes(schema) if isinstance(node.get("ref"), str)}
    root = _Place([schema], definitions)
    if not root.has_decimal:
        return parse
    # In a string that holds JSON, escapes hide numbers from the pattern.
    embeds = any(node["type"] == "json" for node in _nodes(schema))

    def exactly(value: bytes) -> object:
        if embeds or not all(map(_survives_a_float, _FRACTION.findall(value))):
            with suppress(UnicodeError):
                value = root.rewritten(value.decode()).encode()
        return parse(value)

    return exactly


def _survives_a_float(text: bytes) -> bool:
    return repr(float(text)).encode() == text and not text.endswith(b".0")


class _Number:
    def __init__(self, text: str) -> None:
        self.text = text

    def __float__(self) -> float:
        return float(self.text)

    def is_rounded(self) -> bool:
        return Decimal(repr(float(self))) != Decimal(self.text)


class _Place:
    """A place in a document, and all that may read it: a union has several readers.

    A place is `unsure` if user code or an alias may move what is in it. There, and where another
    type may take it, a number gets quotes only if a float would change its value.
    """

    def __init__(
        self, schemas: Iterable[Schema], definitions: Mapping[str, Schema], unsure: bool = False
    ) -> None:
        self._definitions = definitions
        self._unsure = unsure
        schemas = list(schemas)
        self.has_decimal = unsure if not schemas else self._leads_to_decimal(schemas)
        self._readers = [reader for schema in schemas for reader in self._unwrapped(schema)]
        self._kinds = {reader["type"] for reader in self._readers}

    def rewritten(self, text: str) -> str:
        try:
            document = json.loads(text, parse_float=_Number)
        except ValueError:
            return text  # For pydantic's own message.
        return json.dumps(self.quote(document), default=float)

    def quote(self, value: Any) -> Any:
        if not self.has_decimal:
            return value
        if isinstance(value, str) and "json" in self._kinds and "str" not in self._kinds:
            return self._embedded.rewritten(value)
        if isinstance(value, dict):
            fields = self._fields
            return {key: fields.get(key, self._values).quote(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self._items.quote, value))
        if isinstance(value, _Number):
            sure = self._kinds == {"decimal"} and not self._unsure
            return value.text if sure or value.is_rounded() else value
        return value

    @cached_property
    def _fields(self) -> dict[str, "_Place"]:
        schemas: dict[str, list[Schema]] = {}
        nested: set[str] = set()
        for name, field in self._declared():
            alias = field.get("validation_alias", field.get("alias", name))
            paths = alias if isinstance(alias[0], list) else [alias]
            for path in ([each] if isinstance(each, str) else each for each in (name, *paths)):
                schemas.setdefault(path[0], []).append(field["schema"])
                nested.update(path[:1] if path[1:] else ())
        others = self._of("values_schema", "extras_schema")
        return {key: self._below(each + others, key in nested) for key, each in schemas.items()}

    @cached_property
    def _values(self) -> "_Place":
        return self._below(self._of("values_schema", "extras_schema"))

    @cached_property
    def _embedded(self) -> "_Place":
        return self._below(self._of("schema"))

    @cached_property
    def _items(self) -> "_Place":
        # A named tuple's fields come in an array.
        by_position = [field["schema"] for _, field in self._declared(by_position=True)]
        return self._below(self._of("items_schema") + by_position)

    def _declared(self, by_position: bool = False) -> Iterator[tuple[str, Schema]]:
        for reader in self._readers:
            fields = reader.get("fields", reader.get("arguments_schema", []))
            if isinstance(fields, list):
                yield from ((field["name"], field) for field in fields)
            elif not by_position:
                yield from fields.items()

    def _of(self, *keys: str) -> list[Schema]:
        found = [reader[key] for reader in self._readers for key in keys if key in reader]
        return [each for one in found for each in (one if isinstance(one, list) else [one])]

    def _below(self, schemas: list[Schema], unsure: bool = False) -> "_Place":
        return _Place(schemas, self._definitions, unsure or self._unsure)

    def _unwrapped(self, schema: Schema) -> Iterator[Schema]:
        kind = schema["type"]
        self._unsure |= kind in _SEES_THE_INPUT or bool(schema.get("custom_init"))
        if kind == "json":
            inner = []  # Its schema reads another document.
        elif kind == "definition-ref":
            inner = [self._definitions[schema["schema_ref"]]]
        elif choices := schema.get("choices"):
            labelled = choices.values() if isinstance(choices, dict) else choices
            inner = [each[0] if isinstance(each, tuple) else each for each in labelled]
        else:
            keys = "schema", "json_schema", "lax_schema", "arguments_schema"
            inner = [schema[key] for key in keys if isinstance(schema.get(key), dict)]
        if not inner:
            yield schema
        for each in inner:
            yield from self._unwrapped(each)

    def _leads_to_decimal(self, schemas: list[Schema]) -> bool:
        waiting, seen = [*schemas], set()
        while waiting:
            for node in _nodes(waiting.pop()):
                if node.get("type") == "decimal":
                    return True
                if node.get("type") == "definition-ref" and node["schema_ref"] not in seen:
                    seen.add(node["schema_ref"])
                    waiting.append(self._definitions[node["schema_ref"]])
        return False


def _nodes(part: object) -> Iterator[Schema]:
    """Every schema within a schema."""
    if isinstance(part, dict):
        is_schema = isinstance(part.get("type"), str)
        if is_schema:
            yield part
        # These two hold the user's data, unless they are the names of fields.
        part = [v for k, v in part.items() if not (is_schema and k in ("default", "metadata"))]
    if isinstance(part, list | tuple):
        for each in part:
            yield from _nodes(each)
