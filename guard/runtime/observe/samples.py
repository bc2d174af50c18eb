"""Describes a running downstream, as metrics. It changes nothing."""

from collections.abc import Iterator

from guard.metrics import catalogue
from guard.metrics.sample import Sample
from guard.policy.dispatch.gates import Reason
from guard.policy.downstream import DownstreamState
from guard.policy.partitions.records import Partition
from guard.runtime.consume.feed import Feed
from guard.runtime.downstream import Downstream
from guard.runtime.observe.backlog import TopicBacklog
from guard.runtime.observe.census import census_of
from guard.runtime.observe.report import call_limit, open_scopes
from guard.runtime.world import World


def counters(group: str, downstream: Downstream) -> Iterator[Sample]:
    for route in list(downstream.routes.values()):
        labels = group, downstream.name, route.topic
        yield from route.counts.samples(labels)
        yield Sample(catalogue.SPARED, labels, downstream.state.spared[route.topic])


def gauges(
    group: str, downstream: Downstream, feeds: list[tuple[int, Feed]], world: World
) -> Iterator[Sample]:
    state, member, labels = downstream.state, downstream.member, (group, downstream.name)
    own = [(number, feed) for number, feed in feeds if feed.target.downstream is downstream]
    census = census_of(downstream, [feed for _, feed in own], world.clock)
    current = state.circuit.state
    for each in ("closed", "open", "half_open"):
        yield Sample(catalogue.BREAKER_STATE, (*labels, each), int(each == current))
    for reason in Reason:
        yield Sample(catalogue.PAUSED, (*labels, reason.value), int(reason in state.gates.since))
    yield Sample(catalogue.DEGRADED, labels, int(state.degraded_since is not None))
    yield Sample(catalogue.PATIENCE_LEFT, labels, _patience_left(state, world.clock.now()))
    yield Sample(catalogue.BUDGET_TOKENS, labels, member.budget.tokens())
    yield Sample(catalogue.INVALID_SETTINGS, labels, len(member.settings.invalid))
    yield Sample(catalogue.OVERDUE, labels, downstream.pool.overdue)
    yield Sample(catalogue.PARKED, labels, census.parked)
    yield Sample(catalogue.OPEN_SCOPES, labels, open_scopes(state))
    if world.fleet.configured:
        yield Sample(catalogue.REDIS_UP, labels, int(world.fleet.up))
    for kind, level in state.circuit.levels.items():
        yield Sample(catalogue.FAILING, (*labels, kind.value), level.share)
        yield Sample(catalogue.USUAL, (*labels, kind.value), level.usual)
    ceiling = state.limits.concurrency * state.limit.members
    yield Sample(catalogue.CALL_LIMIT, labels, state.limit.finding.limit or ceiling)
    yield Sample(catalogue.CALLS, labels, state.calls_under_way)
    for topic, backlog in census.topics.items():
        yield from _backlog((*labels, topic), backlog, world.clock.wall())
        retention = downstream.routes[topic].retentions.get(0)
        if retention and retention.seconds is not None:
            yield Sample(catalogue.RETENTION, (*labels, topic), retention.seconds)
    held_back = _is_held_back(downstream)
    for number, feed in own:
        if feed.measured:
            yield from _lags((*labels, feed.target.route.topic), str(number), feed, held_back)


def _backlog(labels: tuple[str, ...], backlog: TopicBacklog, wall: float) -> Iterator[Sample]:
    yield Sample(catalogue.OLDEST_AGE, labels, max(0, wall - backlog.oldest_at))
    yield Sample(catalogue.WAITING, labels, backlog.waiting)
    if backlog.measured:
        yield Sample(catalogue.ARRIVING, labels, backlog.arriving)
        yield Sample(catalogue.LEAVING, labels, backlog.leaving)
    starts = (each.since.timestamp() for each in backlog.blocked.values())
    yield Sample(catalogue.BLOCKED, labels, wall - min(starts, default=wall))
    used = max((each.used for each in backlog.margins), default=0)
    yield Sample(catalogue.RETENTION_USED, labels, used)
    if ends := [each.ends for each in backlog.margins if each.ends]:
        yield Sample(catalogue.RETENTION_MARGIN, labels, max(0, min(ends).timestamp() - wall))


def _lags(topic: tuple[str, ...], number: str, feed: Feed, held_back: bool) -> Iterator[Sample]:
    if tier := feed.target.tier:
        yield Sample(catalogue.RETRY_LAG, (*topic, str(tier), number), feed.unfinished)
        return
    yield Sample(catalogue.CONSUMER_LAG, (*topic, number), feed.lag)
    yield Sample(catalogue.UNFINISHED, (*topic, number), feed.unfinished)
    workable = 0 if held_back else _workable(feed.partition)
    yield Sample(catalogue.WORKABLE_LAG, (*topic, number), workable)


def _is_held_back(downstream: Downstream) -> bool:
    """By its own dependency, or by one whose blocks its calls queue at."""
    state = downstream.state
    if state.gates.stop_calls or call_limit(state).limit or downstream.pace.waiting:
        return True
    doors = list(downstream.doors.values())
    return any(door.line and call_limit(door.state).limit for door in doors)


def _workable(partition: Partition) -> int:
    """The records that wait only for a call. Unread ones count while any that was read does."""
    unread = max(0, partition.end - partition.position)
    if not partition.waiting:
        return len(partition.unfinished) + unread
    free = 0 if partition.ordering == "strict" else len(partition.unfinished) - partition.waiting
    return free + unread if free else 0


def _patience_left(state: DownstreamState, now: float) -> float:
    """A failing health check holds records for as long as it fails."""
    if state.health.failing or not state.circuit.degraded:
        return 1.0
    ends = (level.patience_ends for level in state.circuit.levels.values() if level.holds)
    left = min(ends, default=now) - now
    return min(1.0, left / state.limits.breaker.patience) if left > 0 else 0.0
