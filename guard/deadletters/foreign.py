"""The dead letters of Spring Kafka, Kafka Connect and Kafka Streams.

Each is the original key, value and headers, followed by that system's own headers.
"""

from guard.deadletters.letter import Letter
from guard.wire.message import Headers, Message

_CONNECT, _STREAMS = "__connect.errors.", "__streams.errors."
_RETRYABLE = ("kafka_original-", "kafka_exception-", "kafka_key-exception-", "retry_topic-")
_PREFIXES = {"spring": ("kafka_dlt-", *_RETRYABLE), "connect": (_CONNECT,), "streams": (_STREAMS,)}


def follows_guard(header: str) -> bool:
    """Whether only another system writes it. The guard's raw form has `kafka_dlt-*` too."""
    return header.startswith((*_RETRYABLE, _CONNECT, _STREAMS))


def parse(record: Message) -> Letter | None:
    for name, _ in reversed(record.headers):
        for format, prefixes in _PREFIXES.items():
            if name.startswith(prefixes):
                own = tuple(h for h in record.headers if not h[0].startswith(prefixes))
                return _spring(record, own) if format == "spring" else _textual(record, own, format)
    return None


def _spring(record: Message, own: Headers) -> Letter:
    # Each hop through a retry topic appends its headers: the first tell the origin.
    added = [
        (name.removeprefix("kafka_dlt-").removeprefix("kafka_"), value or b"")
        for name, value in record.headers
        if name.startswith(_PREFIXES["spring"])
    ]
    first, last = dict(reversed(added)), dict(added)

    def number(data: bytes | None, *sizes: int) -> int:
        return int.from_bytes(data, signed=True) if data and len(data) in sizes else -1

    def exception(*parts: str) -> str:
        found = (last.get(f"{of}exception-{part}") for part in parts for of in ("", "key-"))
        return _text(next(filter(None, found), b""))

    original = Message(
        _text(first.get("original-topic")),
        number(first.get("original-partition"), 4),
        number(first.get("original-offset"), 8),
        number(first.get("original-timestamp"), 8),
        record.key,
        record.value,
        own,
        int(first.get("original-timestamp-type") == b"LogAppendTime"),
    )
    next_attempt = number(last.get("retry_topic-attempts"), 1, 4)
    return Letter(
        record,
        original,
        "spring",
        record.timestamp,
        group=_text(first.get("original-consumer-group")),
        # The outer exception is nearly always ListenerExecutionFailedException.
        error=exception("cause-fqcn", "fqcn"),
        reason=exception("message"),
        trace=exception("stacktrace"),
        attempts=next_attempt - 1 if next_attempt > 1 else None,
    )


def _textual(record: Message, own: Headers, format: str) -> Letter:
    (prefix,) = _PREFIXES[format]
    last = dict(record.headers)

    def text(*names: str) -> str:
        return _text(next(filter(None, (last.get(prefix + name) for name in names)), b""))

    def number(name: str) -> int:
        digits = text(name)
        return int(digits) if digits.isdecimal() and len(digits) < 20 else -1

    origin = text("topic"), number("partition"), number("offset")
    connector = text("connector.name")
    return Letter(
        record,
        Message(*origin, -1, record.key, record.value, own),
        format,
        record.timestamp,
        group=connector and f"connect-{connector}",
        error=text("exception.class.name", "exception"),
        reason=text("exception.message", "message"),
        trace=text("exception.stacktrace", "stacktrace"),
    )


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")
