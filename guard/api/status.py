"""What a replica says of itself: `Guard.status()` returns it, and Redis holds it for the fleet.

It names records by their coordinates and errors by their type, and never holds a value. It
shows the keys of scopes, and the few keys that hold up the most records.
"""

import math
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel

MOST_LISTED_SCOPES = 50
MOST_LISTED_KEYS = 5
MOST_LISTED_BLOCKAGES = 10
NEAR_RETENTION = 0.5


class Span(NamedTuple):
    """Offsets of an origin partition, both ends included."""

    topic: str
    partition: int
    first: int
    last: int


class LastError(BaseModel):
    kind: str
    error: str
    where: str
    record: str
    at: datetime


class Setting(BaseModel):
    value: bool | int | float
    source: Literal["code", "group", "downstream"]
    until: datetime | None = None
    """The end of a value that was set with `--for`."""


class Degraded(BaseModel):
    since: datetime
    share: float
    """Of the latest records, that failed."""
    error: str | None
    """The commonest."""
    waiting: int
    """On this replica's partitions, with those behind them in their keys."""
    sparing: bool
    """False once patience has ended, or an operator has released the records."""
    patience_ends: datetime | None
    """None if it has ended, or if only a failing health check spares the records."""
    health_check_fails: bool


class Share(BaseModel):
    """Of the records, those that fail in one way."""

    now: float
    usual: float
    degraded: bool


class CallLimit(BaseModel):
    """What the guard has found the dependency to bear."""

    limit: int | None
    """Calls at once, for the whole group. None while `concurrency` is the only limit."""
    cause: Literal["failures", "latency"] | None
    per_second: float
    """The group's successes, when they were last measured under a backlog."""
    ceiling_binds: bool
    """Records wait for a call and nothing shows strain, so a higher `concurrency` would help."""


class HeldKey(BaseModel):
    """A key whose first record waits, and holds up its later ones."""

    key: str
    """As `guard find` takes it, unless it is long: text, or else `hex:00ff`."""
    record: str
    """The one that waits."""
    since: datetime
    behind: int


class Waiting(BaseModel):
    """What a record waits for."""

    why: str
    """key, open, throttled, paused, repair, witness, health_check, last_look, token, retry, read,
    commit, crash, publish, publish_failed or call."""
    downstream: str
    scope: str | None = None
    behind: str | None = None
    """The record that it may not pass, or whose call must end first."""


class Blockage(BaseModel):
    """Partitions in which no record can go on, because of those that wait."""

    topic: str
    partitions: list[int]
    waits_for: Waiting
    since: datetime
    records: int


class Margin(BaseModel):
    """How near Kafka is to deleting an unfinished record."""

    topic: str
    """Where the record is, which may be a retry topic."""
    setting: Literal["retention.ms", "retention.bytes"]
    used: float
    """The share of that setting."""
    ends: datetime | None
    """None if only new records would push it out, and none arrive."""

    @property
    def is_near(self) -> bool:
        return self.used > NEAR_RETENTION

    def urgency(self) -> tuple[bool, float, float]:
        """Highest for one that is near, and then for the one that ends first."""
        return self.is_near, -self.ends.timestamp() if self.ends else -math.inf, self.used


class Backlog(BaseModel):
    """On this replica's partitions, with their retry topics."""

    unfinished: int = 0
    waiting: int = 0
    """Of those, the ones in retry topics, and the others that wait for more than their turn."""
    oldest: str | None = None
    oldest_at: datetime | None = None
    """When it was written to its own topic."""
    margin: Margin | None = None
    """The most urgent. None if no limit is known."""
    arriving: float | None = None
    leaving: float | None = None
    """Records a second, lately. None until they have been measured."""
    blocked: list[Blockage] = []


class Stall(BaseModel):
    """Work that stands still, with no stated reason."""

    topic: str
    partitions: list[int]
    """Empty if it is the whole topic."""
    step: str
    """topic, group, fetch, transaction, dispatch, handler or commit."""
    cause: str
    since: datetime

    def __str__(self) -> str:
        return f"{self.topic}{self.partitions or ''}: {self.cause}"


class ScopeStatus(BaseModel):
    key: str
    state: Literal["paused", "open", "throttled", "failing"]
    """`failing`: its breaker is closed, and records that have failed in it wait for a witness."""
    since: datetime
    until: datetime | None
    """The end of a throttle."""
    waiting: int
    """In this replica's memory."""


class DownstreamStatus(BaseModel):
    topics: list[str]
    breaker: str
    """closed, open or half_open."""
    paused: dict[str, datetime]
    """Each reason that holds, and since when."""
    tokens: float
    lag: int
    """On the partitions that this replica owns."""
    retry_lag: int
    """For the whole group."""
    backlog: Backlog
    running: int
    overdue: int
    """Of those, the ones that are past their timeout and cannot be cancelled, as in a thread."""
    held: int
    held_offsets: list[Span]
    """In their origin topics. The list is cut when it is long; `held` counts them all."""
    last_error: LastError | None
    publish_error: str | None
    settings: dict[str, Setting]
    invalid_settings: list[str]
    degraded: Degraded | None
    shares: dict[str, Share]
    """By the kind of failure."""
    call_limit: CallLimit
    behind: int
    """The records that wait only for an earlier one of their key."""
    held_keys: list[HeldKey]
    """Those that hold up the most records."""
    throttled_until: datetime | None
    waits_for_rate: bool
    lag_known: bool
    """If not, `lag` and `retry_lag` are as they were last seen, and may be far too low."""
    parked: int
    """The records in this replica's memory that wait for a block of this downstream."""
    parked_unscoped: int
    """Of those, the ones whose block has no scope."""
    open_scopes: int
    scopes: list[ScopeStatus]
    """Those in trouble, worst first. The list is cut when it is long."""
    # The engine adds these two, which a downstream does not know.
    kafka_up: bool = True
    stalls: list[Stall] = []


class Status(BaseModel):
    group: str
    instance: str
    alive: bool
    ready: bool
    redis_up: bool | None
    """None without Redis."""
    downstreams: dict[str, DownstreamStatus]
    kafka_up: bool
