"""Reads Avro values in Confluent's framing: a zero byte, a schema id of four bytes, and the data.

A value that is not Avro is a bad record, and a schema registry that is down is an outage.
Run it with `guard run avro_values:guard`.
"""

import io
import json
import os

import fastavro
import httpx
from fastavro.types import Schema
from pydantic import BaseModel

from guard import Guard, PermanentError

guard = Guard("shipping", kafka=os.getenv("KAFKA", "localhost:9092"))
registry = httpx.AsyncClient(base_url=os.getenv("SCHEMA_REGISTRY", "http://localhost:8081"))
schemas: dict[int, Schema] = {}


class Parcel(BaseModel):
    id: int
    grams: int


async def schema_of(schema_id: int) -> Schema:
    if schema_id not in schemas:
        response = await registry.get(f"/schemas/ids/{schema_id}")
        if response.status_code == 404:
            raise PermanentError(f"there is no schema {schema_id}")
        response.raise_for_status()
        schemas[schema_id] = fastavro.parse_schema(json.loads(response.json()["schema"]))
    return schemas[schema_id]


async def read_parcel(value: bytes) -> Parcel:
    if len(value) < 5 or value[0] != 0:
        raise PermanentError("the value does not start with a schema id")
    schema = await schema_of(int.from_bytes(value[1:5]))
    try:
        return Parcel.model_validate(fastavro.schemaless_reader(io.BytesIO(value[5:]), schema))
    except (EOFError, IndexError, ValueError) as error:
        raise PermanentError("the value is not a parcel") from error


@guard.handler("parcel.packed", decode=read_parcel, retry_on=httpx.HTTPError)
async def ship(parcel: Parcel) -> None:
    print(f"shipped parcel {parcel.id}", flush=True)
