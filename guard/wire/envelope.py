"""The JSON form of a dead letter. The original can be rebuilt from it byte for byte."""

import base64
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, PlainSerializer

from guard.wire.message import Message

Encoding = Literal["utf-8", "base64"] | None

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND


def rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def to_time(milliseconds: int) -> datetime | None:
    """None for Kafka's "no timestamp", and for those past the year 9999."""
    return _EPOCH + milliseconds * _MILLISECOND if 0 <= milliseconds <= _LAST else None


def to_milliseconds(time: datetime | None) -> int:
    return -1 if time is None else (time - _EPOCH) // _MILLISECOND


def encode(data: bytes | None) -> tuple[str | None, Encoding]:
    if data is None:
        return None, None
    try:
        return data.decode(), "utf-8"
    except UnicodeDecodeError:
        return base64.b64encode(data).decode(), "base64"


def decode(text: str | None, encoding: Encoding) -> bytes | None:
    if text is None:
        return None
    return base64.b64decode(text, validate=True) if encoding == "base64" else text.encode()


Time = Annotated[AwareDatetime, PlainSerializer(rfc3339, when_used="json")]


class Header(BaseModel):
    key: str
    value: str | None
    encoding: Encoding


class Envelope(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)

    version: Literal[1]
    original_topic: str
    original_partition: int
    original_offset: int
    original_timestamp: Time | None
    original_key: str | None
    original_key_encoding: Encoding
    original_value: str | None
    original_value_encoding: Encoding
    original_headers: list[Header]
    failure_timestamp: Time
    failure_kind: str
    failure_type: str
    failure_reason: str
    failure_stacktrace: str | None
    retry_count: int
    redrive_count: int
    consumer_group: str
    consumer_instance: str

    def original(self) -> Message:
        return Message(
            self.original_topic,
            self.original_partition,
            self.original_offset,
            to_milliseconds(self.original_timestamp),
            decode(self.original_key, self.original_key_encoding),
            decode(self.original_value, self.original_value_encoding),
            tuple((h.key, decode(h.value, h.encoding)) for h in self.original_headers),
        )
