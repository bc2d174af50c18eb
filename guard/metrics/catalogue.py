"""Every metric that the guard publishes. The docs and the dashboards are checked against it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Metric:
    name: str
    type: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str
    merge: Literal["sum", "max", "min"] = "sum"
    """How the values of several replicas combine."""
    buckets: tuple[float, ...] = ()


_TOPIC = ("group", "downstream", "topic")
_DOWNSTREAM = ("group", "downstream")

RECORDS = Metric(
    "guard_records_total",
    "counter",
    (*_TOPIC, "outcome"),
    "Deliveries finished: succeeded, skipped, retried (sent to a retry topic) or dead_lettered.",
)
DEAD_LETTERS = Metric(
    "guard_dead_letters_total",
    "counter",
    (*_TOPIC, "kind"),
    "Dead letters that the broker acknowledged, by the kind of their last failure.",
)
FAILURES = Metric(
    "guard_failures_total",
    "counter",
    (*_TOPIC, "kind", "error"),
    "Failed calls, probes included. Past 20 error types for a topic, the rest are other.",
)
EXPIRED = Metric(
    "guard_records_expired_total",
    "counter",
    _TOPIC,
    "Offsets that retention deleted before they were read.",
)
RESETS = Metric(
    "guard_offset_resets_total",
    "counter",
    (*_TOPIC, "reason"),
    "Offsets that did not hold: replaced (topic), truncated (log), forgotten or skipped (latest).",
)
CONSUMER_LAG = Metric(
    "guard_consumer_lag",
    "gauge",
    (*_TOPIC, "partition"),
    "Offsets from the oldest unfinished record to the partition's end. Absent when unknown.",
    "max",
)
UNFINISHED = Metric(
    "guard_unfinished_records",
    "gauge",
    (*_TOPIC, "partition"),
    "The lag without the records that are done, and only wait for an older one's commit.",
    "max",
)
WORKABLE_LAG = Metric(
    "guard_workable_lag",
    "gauge",
    (*_TOPIC, "partition"),
    "The lag that more replicas could work off. It leaves out what waits for the downstream.",
    "max",
)
RETRY_LAG = Metric(
    "guard_retry_lag",
    "gauge",
    (*_TOPIC, "tier", "partition"),
    "The lag of a retry topic, records that are not yet due included.",
    "max",
)
OLDEST_AGE = Metric(
    "guard_oldest_record_age_seconds",
    "gauge",
    _TOPIC,
    "Age of the oldest unfinished record, also if it waits in a retry topic.",
    "max",
)
RETENTION = Metric(
    "guard_topic_retention_seconds",
    "gauge",
    _TOPIC,
    "The topic's retention.ms. Absent when it is unlimited or may not be read.",
    "min",
)
RETENTION_USED = Metric(
    "guard_retention_used_ratio",
    "gauge",
    _TOPIC,
    "The most that an unfinished record has used of its topic's or retry topic's retention.",
    "max",
)
RETENTION_MARGIN = Metric(
    "guard_retention_margin_seconds",
    "gauge",
    _TOPIC,
    "Time until Kafka may delete an unfinished record. Absent if no end is in sight.",
    "min",
)
WAITING = Metric(
    "guard_waiting_records", "gauge", _TOPIC, "Records that wait for more than their turn."
)
ARRIVING = Metric(
    "guard_records_in_per_second",
    "gauge",
    _TOPIC,
    "Records written to the topic, lately. Absent when unknown.",
)
LEAVING = Metric(
    "guard_records_out_per_second",
    "gauge",
    _TOPIC,
    "Records finished for good, lately. Absent when unknown.",
)
BLOCKED = Metric(
    "guard_blocked_seconds",
    "gauge",
    _TOPIC,
    "The longest that a partition has stood still behind records that wait.",
    "max",
)
FAILING = Metric(
    "guard_failing_ratio",
    "gauge",
    (*_DOWNSTREAM, "kind"),
    "The share of the group's latest records that fail.",
    "max",
)
USUAL = Metric(
    "guard_usually_failing_ratio",
    "gauge",
    (*_DOWNSTREAM, "kind"),
    "The share that the guard has learned to be usual.",
    "max",
)
CALL_LIMIT = Metric(
    "guard_call_limit",
    "gauge",
    _DOWNSTREAM,
    "Calls at once for the group: what the dependency bears, or else what concurrency allows.",
    "min",
)
CALLS = Metric("guard_running_calls", "gauge", _DOWNSTREAM, "Calls under way.")
BREAKER_STATE = Metric(
    "guard_breaker_state",
    "gauge",
    (*_DOWNSTREAM, "state"),
    "1 for the state that the breaker is in: closed, open or half_open.",
    "max",
)
DEGRADED = Metric(
    "guard_degraded",
    "gauge",
    _DOWNSTREAM,
    "1 while more records fail than is usual, or the health check fails.",
    "max",
)
PATIENCE_LEFT = Metric(
    "guard_patience_left_ratio",
    "gauge",
    _DOWNSTREAM,
    "The share of patience that is left: 1 when healthy, and 0 when failures are no longer spared.",
    "min",
)
SPARED = Metric(
    "guard_spared_failures_total",
    "counter",
    _TOPIC,
    "Failures that spent no attempt and made no dead letter, because the downstream was degraded.",
)
PARKED = Metric(
    "guard_parked_records",
    "gauge",
    _DOWNSTREAM,
    "Records in memory that wait for a block of this downstream, or of one of its scopes.",
)
OPEN_SCOPES = Metric(
    "guard_open_scopes",
    "gauge",
    _DOWNSTREAM,
    "Scopes whose breaker is not closed.",
    "max",
)
PAUSED = Metric(
    "guard_paused",
    "gauge",
    (*_DOWNSTREAM, "reason"),
    "1 for each reason that stops dispatch.",
    "max",
)
BUDGET_TOKENS = Metric(
    "guard_budget_tokens",
    "gauge",
    _DOWNSTREAM,
    "Tokens in the group's bucket, or in this replica's while Redis is away.",
    "min",
)
KAFKA_UP = Metric(
    "guard_kafka_up",
    "gauge",
    ("group",),
    "1 while a broker answers this replica, whether or not there are records to read.",
    "min",
)
STALLED = Metric(
    "guard_stalled",
    "gauge",
    (*_DOWNSTREAM, "step"),
    "1 for each step that has had work for a minute, with no progress and no reason to wait.",
    "max",
)
REDIS_UP = Metric(
    "guard_redis_up",
    "gauge",
    _DOWNSTREAM,
    "1 if the last call to Redis succeeded. Absent without Redis.",
    "min",
)
INVALID_SETTINGS = Metric(
    "guard_invalid_settings",
    "gauge",
    _DOWNSTREAM,
    "Fields in the Redis settings that are unknown or have a bad value.",
    "max",
)
OVERDUE = Metric(
    "guard_overdue_threads",
    "gauge",
    _DOWNSTREAM,
    "Calls that are past their timeout and cannot be cancelled, and still hold their lane.",
)
ATTEMPTS = Metric(
    "guard_attempts",
    "histogram",
    _TOPIC,
    "The attempt on which a record succeeded.",
    buckets=(1, 2, 3, 5, 10),
)
DURATION = Metric(
    "guard_handler_duration_seconds",
    "histogram",
    _TOPIC,
    "How long a call took, with decoding and middleware, whatever its outcome.",
    buckets=(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
BATCH_SIZE = Metric(
    "guard_batch_size",
    "histogram",
    _TOPIC,
    "Records in a call of a batch handler, whatever its outcome. Absent for other handlers.",
    buckets=(1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000),
)
UNRESOLVED = Metric(
    "guard_dead_letters_unresolved",
    "gauge",
    ("group", "topic"),
    "Archived dead letters that are neither replayed nor ignored. The console publishes it.",
    "max",
)

CATALOGUE = tuple(value for value in list(globals().values()) if isinstance(value, Metric))
