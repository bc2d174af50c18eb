"""Reads a handler's annotation, and makes the decoder that it asks for."""

import inspect
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aiokafka import ConsumerRecord
from pydantic import PydanticUserError, TypeAdapter

from guard.errors import ConfigError, PermanentError
from guard.record import Record

Decoder = Callable[[bytes | None], Any]


class DecodeError(PermanentError):
    """The value is not what the handler's annotation asks for."""


@dataclass(frozen=True)
class Argument:
    wants_record: bool
    decode: Decoder
    """With the user's own `decode`, the result may have to be awaited."""


def argument(function: Callable[..., object], decode: Callable[[bytes], object] | None) -> Argument:
    name = getattr(function, "__name__", type(function).__name__)
    annotation = _annotation(function, name)
    if annotation is inspect.Parameter.empty:
        if decode is None:
            raise ConfigError(
                f"annotate the argument of {name} with a pydantic model, bytes, str or "
                "Record[...], or pass decode=: the annotation picks the decoding"
            )
        annotation = Any
    if ConsumerRecord in (annotation, typing.get_origin(annotation)):
        raise ConfigError(
            f"{name}: annotate Record[bytes] in place of ConsumerRecord; it has the same value, "
            "key, headers, topic, partition and offset"
        )
    wants_record = Record in (annotation, typing.get_origin(annotation))
    if wants_record:
        annotation = next(iter(typing.get_args(annotation)), bytes | None)
    members = _members(annotation)
    if any(typing.get_origin(member) is Record or member is Record for member in members):
        raise ConfigError(f"{name}: for tombstones, write Record[T | None]")
    nullable = types.NoneType in members or annotation is Any
    if decode is not None:
        return Argument(wants_record, _decoder(decode, nullable, invalid=()))
    return Argument(wants_record, _decoder(_built_in(annotation, name), nullable, (ValueError,)))


def _annotation(function: Callable[..., object], name: str) -> Any:
    signature = inspect.signature(function)
    try:
        signature.bind(None)
    except TypeError:
        raise ConfigError(f"{name} must take one argument: the value, or a Record") from None
    annotation = next(iter(signature.parameters.values())).annotation
    if annotation is inspect.Parameter.empty:
        return annotation
    # Only this annotation is resolved: the others may name imports made for type checkers alone.
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, _globals(function), include_extras=True)["value"]
    except NameError as error:
        raise ConfigError(
            f"cannot resolve the annotation of {name} ({error}): "
            "define or import the type at the top of its module, above the handler"
        ) from None


def _globals(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(getattr(function, "func", function))
    routine = function if inspect.isroutine(function) else function.__call__
    return getattr(routine, "__globals__", {})


def _members(annotation: Any) -> tuple[Any, ...]:
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        return _members(typing.get_args(annotation)[0])
    return (
        typing.get_args(annotation) if origin in (typing.Union, types.UnionType) else (annotation,)
    )


def _built_in(annotation: Any, name: str) -> Callable[[bytes], object] | None:
    kinds = set(_members(annotation)) - {types.NoneType}
    if kinds == {bytes}:
        return None
    if kinds == {str}:
        return bytes.decode
    try:
        adapter = TypeAdapter(annotation)
        adapter.rebuild()
    except (PydanticUserError, NameError) as error:
        raise ConfigError(
            f"{name}: pydantic cannot read {annotation!r} from JSON; "
            "use a pydantic model, or pass decode="
        ) from error
    return adapter.validator.validate_json


def _decoder(
    parse: Callable[[bytes], object] | None, nullable: bool, invalid: tuple[type[Exception], ...]
) -> Decoder:
    def decode(value: bytes | None) -> Any:
        if value is None:
            if nullable:
                return None
            raise DecodeError("the value is null; to accept tombstones, annotate T | None")
        if parse is None:
            return value
        try:
            return parse(value)
        except invalid as error:
            raise DecodeError(str(error)) from error

    return decode
