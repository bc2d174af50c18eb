"""What a record waits for, in words."""

from guard.api.status import Waiting

_WORDS = {
    "key": "an earlier record that it may not pass",
    "open": "{place}, whose calls fail",
    "throttled": "the end of a throttle of {place}",
    "paused": "the end of an operator's pause of {place}",
    "repair": "the repair of {place}, where more records fail than is usual",
    "witness": "another call to {place} to succeed",
    "health_check": "the health check of {place}",
    "last_look": "a last look at {place}, before the dead-letter topic",
    "token": "a token of the retry budget of {place}",
    "retry": "a retry",
    "read": "its bytes to be read from Kafka",
    "commit": "a commit",
    "crash": "another record to succeed, since it has ended the process",
    "publish": "Kafka to store its retry or its dead letter",
    "publish_failed": "Kafka to take another record's retry or dead letter",
    "call": "a free call",
}


def words(waiting: Waiting) -> str:
    """To follow "waits for"."""
    if waiting.behind and waiting.why == "call":
        return f"its turn, while {waiting.behind} is in a call"
    if waiting.behind:
        return f"{waiting.behind}, which it may not pass"
    scope = "" if waiting.scope is None else f'the scope "{waiting.scope}" of '
    return _WORDS.get(waiting.why, "{why}").format(
        place=scope + waiting.downstream, why=waiting.why
    )
