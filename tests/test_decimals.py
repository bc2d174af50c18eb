"""A `Decimal` gets every digit of a JSON number, and the fields beside it get what they did."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PlainValidator,
    RootModel,
    TypeAdapter,
    model_validator,
)
from typing_extensions import TypedDict

from guard.handling.decoding import argument_for
from tests.test_decoding import BOM, failure, read

T = TypeVar("T")
AMOUNT = "99999999999999.99"


class Payment(BaseModel):
    kind: Literal["payment"] = "payment"
    amount: Decimal


class Reading(BaseModel):
    kind: Literal["reading"]
    amount: float


class Strict(Payment):
    model_config = ConfigDict(strict=True)
    day: date


class Aliased(BaseModel):
    a: Decimal = Field(0, alias="Amount")
    b: Decimal = Field(0, validation_alias=AliasChoices("sum", AliasPath("totals", 0, "net")))
    c: Decimal = Field(0, validation_alias=AliasPath("price", "gross"))


class Unwrapped(Payment):
    @model_validator(mode="before")
    @classmethod
    def unwrap(cls, data):
        return data["payload"]


class Tree(BaseModel):
    type: str = ""
    default: Decimal = Decimal(0)
    metadata: "list[Tree]" = []


class Open(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Decimal]


class Box(BaseModel, Generic[T]):
    item: T


class Typed(TypedDict):
    amount: Decimal


class Pair(NamedTuple):
    name: str
    amount: Decimal


@dataclass
class Plain:
    amount: Decimal


@pytest.mark.parametrize(
    ("annotation", "document"),
    [
        (Decimal, "@"),
        (Decimal | None, " @\n"),
        (Decimal | float, "@"),
        (int | Decimal, "@"),
        (Payment, '{"amount":@}'),
        (Plain, '{"amount": @}'),
        (Typed, '{"amount": @}'),
        (Pair, '["a", @]'),
        (Strict, '{"amount": @, "day": "2030-01-31"}'),
        (Aliased, '{"Amount": @}'),
        (Aliased, '{"sum": @}'),
        (Aliased, '{"totals": [{"net": @}]}'),
        (Aliased, '{"price": {"gross": @}}'),
        (Unwrapped, '{"payload": {"amount": @}}'),
        (Tree, '{"metadata": [{"metadata": [{"default": @}]}]}'),
        (Open, '{"tip": @}'),
        (Box[Box[Decimal]], '{"item": {"item": @}}'),
        (Box[Json[Payment]], r'{"item": "{\"amount\":\n@\n}"}'),
        (Box[Json[Decimal] | None], '{"item": "@"}'),
        (RootModel[list[Decimal]], "[@]"),
        (dict[str, list[Payment | None]], '{"a": [null, {"amount": @}]}'),
        (Mapping[str, Decimal], '{"a": @}'),
        (Sequence[Decimal], "[@]"),
        (deque[Decimal], "[@]"),
        (frozenset[Decimal], "[@]"),
        (tuple[float, Decimal], "[1.5,@]"),
        (Reading | Payment, '{"amount": @}'),
        (
            Annotated[Reading | Payment, Field(discriminator="kind")],
            '{"kind": "payment", "amount": @}',
        ),
        (Annotated[Decimal, Field(gt=Decimal("99999999999999.98"), decimal_places=2)], "@"),
        (Annotated[Decimal, BeforeValidator(str)], "@"),
        (Annotated[Decimal, PlainValidator(lambda value: Decimal(str(value)))], "@"),
    ],
)
async def test_wherever_it_is_nested(annotation, document):
    for prefix in (b"", BOM):
        found = await read(annotation, prefix + document.replace("@", AMOUNT).encode())

        assert f"Decimal('{AMOUNT}')" in repr(found)


@given(
    st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)
)
@example("1.0")
@example("1e+16")
@settings(max_examples=40)
def test_any_number_keeps_its_digits_and_its_scale(number):
    found = argument_for(Payment, "handle", None).decode(b'{"amount": %s}' % number.encode())

    assert found.amount == Decimal(number)
    if "." in number and "e" not in number.lower():
        assert found.amount.as_tuple()[1:] == Decimal(number).as_tuple()[1:]


async def test_the_other_fields_are_read_as_pydantic_reads_them():
    class Mixed(Payment):
        ratio: float = Field(strict=True)
        count: int
        free: dict[str, Any]
        day: date | str
        note: str
        halved: Annotated[Decimal, BeforeValidator(lambda value: value / 2)]

    document = (
        '{"amount": 10.50, "ratio": 0.10000000000000001, "count": 2.00, "day": "2030-01-31", '
        f'"free": {{"amount": {AMOUNT}, "far": 1e999}}, "note": "é: 1.10, \\"", "halved": 5.00}}'
    ).encode()
    found, usual = await read(Mixed, document), TypeAdapter(Mixed).validate_json(document)

    assert str(found.amount) == "10.50"
    assert repr(found) == repr(usual).replace("'10.5'", "'10.50'")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b'{"amount": 1.10, ', "Invalid JSON"),
        (b'{"amount": 1.10, "x": "\xff"}', "Invalid JSON"),
        (b'{"amount": [1.10]}', "amount"),
        (b"[" * 9999 + b"1.10]", "ecursion"),
    ],
    ids=["cut", "not utf-8", "wrong type", "deep"],
)
async def test_a_bad_value_is_still_permanent(value, reason):
    found = await failure(Payment, value)

    assert found.kind == "permanent" and reason in found.reason
