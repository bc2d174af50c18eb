"""Writes a dead letter in its two forms. A `guard-format` header tells them apart."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from guard.wire import envelope, headers
from guard.wire.message import Message, Outgoing


@dataclass(frozen=True, slots=True)
class DeadLetter:
    original: Message
    group: str
    instance: str
    attempts: int
    redrives: int
    failed_at: datetime
    kind: str
    error: str
    reason: str = field(repr=False)
    trace: str | None = field(repr=False)


def forms(topic: str, letter: DeadLetter, format: str) -> Iterator[Outgoing]:
    """The form to publish, then ever smaller ones for a broker that finds it too large."""
    bare = replace(letter, trace=None)
    if format == "envelope":
        yield as_envelope(topic, letter)
        yield as_envelope(topic, bare)
    else:
        yield as_raw(topic, letter)
    yield as_raw(topic, bare)


def as_envelope(topic: str, letter: DeadLetter) -> Outgoing:
    original = letter.original
    key, key_encoding = envelope.encode(original.key)
    value, value_encoding = envelope.encode(original.value)
    encoded = ((name, *envelope.encode(data)) for name, data in original.headers)
    body = envelope.Envelope(
        version=1,
        original_topic=original.topic,
        original_partition=original.partition,
        original_offset=original.offset,
        original_timestamp=envelope.to_time(original.timestamp),
        original_key=key,
        original_key_encoding=key_encoding,
        original_value=value,
        original_value_encoding=value_encoding,
        original_headers=[envelope.Header(key=k, value=v, encoding=e) for k, v, e in encoded],
        failure_timestamp=letter.failed_at,
        failure_kind=letter.kind,
        failure_type=letter.error,
        failure_reason=letter.reason,
        failure_stacktrace=letter.trace,
        retry_count=letter.attempts - 1,
        redrive_count=letter.redrives,
        consumer_group=letter.group,
        consumer_instance=letter.instance,
    )
    marker = [("guard-format", b"envelope")]
    return Outgoing(topic, original.key, body.model_dump_json().encode(), marker)


def as_raw(topic: str, letter: DeadLetter) -> Outgoing:
    original = letter.original
    timestamp_type = headers.TIMESTAMP_TYPES[original.timestamp_type == 1]
    added = [
        *headers.block(headers.Hop(original, letter.group, letter.attempts, 0, letter.redrives)),
        ("guard-format", b"raw"),
        ("guard-failure-kind", letter.kind.encode()),
        ("guard-failure-timestamp", envelope.rfc3339(letter.failed_at).encode()),
        ("guard-instance", letter.instance.encode()),
        ("kafka_dlt-original-topic", original.topic.encode()),
        ("kafka_dlt-original-partition", struct.pack(">i", original.partition)),
        ("kafka_dlt-original-offset", struct.pack(">q", original.offset)),
        ("kafka_dlt-original-timestamp", struct.pack(">q", original.timestamp)),
        ("kafka_dlt-original-timestamp-type", timestamp_type.encode()),
        ("kafka_dlt-original-consumer-group", letter.group.encode()),
        ("kafka_dlt-exception-fqcn", letter.error.encode()),
        ("kafka_dlt-exception-message", letter.reason.encode()),
    ]
    if letter.trace is not None:
        added.append(("kafka_dlt-exception-stacktrace", letter.trace.encode()))
    return Outgoing(topic, original.key, original.value, [*original.headers, *added])
