"""`guard status`: why consumption stopped, in one command."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from guard.api.status import DownstreamStatus, Span
from guard.cli import fleet as fleets
from guard.cli import tables
from guard.cli.common import Exit, Json, print_json, printable, terminal
from guard.cli.kafka_flags import with_flags
from guard.fleet import backlog, scopes, summary
from guard.fleet.operator import FleetStatus, Operator, Override, RedisAway
from guard.policy.cluster.settings import field_name

WATCH_EVERY = 1.0
MOST_SPANS = 8
MOST_SCOPES = 20

commands = typer.Typer()


@commands.command()
@with_flags
def status(
    flags: fleets.FleetFlags,
    group: Annotated[
        str | None, typer.Argument(metavar="[GROUP]", help="That of --app, or else all.")
    ] = None,
    downstream: fleets.Downstream = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh until Ctrl-C.")] = False,
    all_settings: Annotated[
        bool, typer.Option("--settings", help="Also those that are as the code has them.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what stands still and why, how late each stream is, and when it will catch up.

    Exits with 3 if a downstream is paused, blocked, stalled or near retention, lacks Kafka or a
    live replica, or has a bad setting.
    """
    target = flags.target(group or None, needs_group=False)

    async def work(operator: Operator) -> bool:
        space = await target.find(operator, downstream) if target.group else None
        only = space.downstream if space else downstream
        while True:
            try:
                found = await operator.status(space.group if space else None)
            except RedisAway as error:
                if not watch:
                    raise
                fleets.warn(str(error))
            else:
                found = [fleet for fleet in found if only in (None, fleet.downstream)]
                _show(found, as_json, watch, all_settings)
                if not watch:
                    return bool(found) and not any(map(_trouble, found))
            await asyncio.sleep(WATCH_EVERY)

    with contextlib.suppress(KeyboardInterrupt):
        if not target.operate(work):
            raise typer.Exit(Exit.ATTENTION)


def spans_text(spans: list[Span], most: int) -> str:
    texts = [
        f"{s.topic}[{s.partition}]@{s.first}" + (f"-{s.last}" if s.last > s.first else "")
        for s in spans
    ]
    return ", ".join(texts[:most]) + (", ..." if len(texts) > most else "")


def _show(found: list[FleetStatus], as_json: bool, clear: bool, all_settings: bool = False) -> None:
    if as_json:
        print_json([fleet.model_dump(mode="json") for fleet in found])
        return
    console = terminal()
    with console:
        if clear:
            console.clear()
        for fleet in found:
            trouble = _trouble(fleet)
            name = printable(" / ".join(filter(None, (fleet.group, fleet.downstream))))
            tone = "bold yellow" if summary.cautions(fleet) else "green"
            verdict = (trouble or summary.verdict(fleet), "bold red" if trouble else tone)
            console.print(Text.assemble((name, "bold"), ": ", verdict))
            for part in _details(fleet, all_settings):
                console.print(Padding(part, (0, 0, 1, 2), expand=False), soft_wrap=False)
        if not found:
            console.print("Redis knows of no such guard. Check --redis and --prefix.")


def _trouble(fleet: FleetStatus) -> str:
    replicas = list(fleet.replicas.values())
    reasons: defaultdict[str, list[datetime]] = defaultdict(list)
    for replica in replicas:
        for reason, since in replica.paused.items():
            reasons[reason].append(since)
    found = [
        f"paused by {reason} on {len(times)} of {len(replicas)} since {when(min(times))}"
        for reason, times in reasons.items()
    ]
    if away := sum(not replica.kafka_up for replica in replicas):
        found.append(f"Kafka does not answer {away} of {len(replicas)}")
    if stalled := sum(bool(replica.stalls) for replica in replicas):
        found.append(f"stalled on {stalled} of {len(replicas)}")
    found += summary.troubles(fleet)
    if _problems(fleet):
        found.append("invalid settings")
    return "; ".join(found)


def _details(fleet: FleetStatus, all_settings: bool) -> Iterator[RenderableType]:
    replicas = fleet.replicas
    if said := summary.sentences(fleet, when):
        yield Text("\n".join(map(printable, said)))
    if keys := backlog.held_keys(fleet):
        held = ((k.key, k.record, _span(k.since), f"{k.behind:,}") for k in keys)
        yield tables.whole(("key", "first record", "has waited", "records behind"), held)
    yield from _scopes(fleet)
    lines = [f"invalid: {problem}" for problem in _problems(fleet)]
    lines += [
        f"operator's pause:{_note(o) or ' no reason given'}" for o in fleet.overrides if o.pauses
    ]
    if replicas:
        each = replicas.values()
        lag = f"lag {sum(r.lag for r in each)}, retry lag {max(r.retry_lag for r in each)}"
        lag = lag if all(r.lag_known for r in each) else "lag unknown"
        tokens = f"tokens {min(r.tokens for r in each):g}"
        if topics := ", ".join(sorted({topic for r in each for topic in r.topics})):
            lines.append(f"{lag}, {tokens}, topics {topics}")
        else:
            lines.append(f"{tokens}, no topics: handlers use it in blocks")
    if lines:
        yield Text("\n".join(map(printable, lines)))
    if replicas:
        cells = [_row(name, replica, fleet.has_topics) for name, replica in replicas.items()]
        yield tables.whole(tuple(cells[0]), [tuple(row.values()) for row in cells])
    if remarks := [line for name, replica in replicas.items() for line in _remarks(name, replica)]:
        yield Text("\n".join(map(printable, remarks)))
    if rows := _settings(fleet, all_settings):
        yield tables.whole(("setting", "value", "from"), rows)


def _row(name: str, replica: DownstreamStatus, has_topics: bool) -> dict[str, object]:
    paused = ", ".join(f"{why} ({_span(since)})" for why, since in replica.paused.items())
    lag = replica.lag if replica.lag_known else "unknown"
    figures = {"lag": lag, "running": replica.running, "held": replica.held}
    figures = figures if has_topics else {"parked": replica.parked}
    return {"replica": name, "breaker": replica.breaker, **figures, "paused by": paused or "-"}


def _scopes(fleet: FleetStatus) -> Iterator[RenderableType]:
    worst, pauses = scopes.merged(fleet)[:MOST_SCOPES], scopes.pauses(fleet)
    rows: list[tuple[object, ...]] = []
    for scope in worst:
        end = pauses[scope.key].until if scope.key in pauses else scope.until
        ends = f"in {_span(end)}" if end else "-"
        rows.append((scope.key, scope.state, _span(scope.since), ends, f"{scope.waiting:,}"))
    if rows:
        yield tables.whole(("scope", "state", "for", "ends", "waiting"), rows)
    shown = (pauses[scope.key] for scope in worst if scope.key in pauses)
    lines = [f"{o.scope} is paused:{_note(o) or ' no reason given'}" for o in shown]
    if lines := [*lines, *filter(None, [scopes.rest(fleet, len(worst))])]:
        yield Text("\n".join(map(printable, lines)))


def _remarks(name: str, replica: DownstreamStatus) -> Iterator[str]:
    if last := replica.last_error:
        where = f" at {last.where}" if last.where else ""
        what = f"{last.error} ({last.kind}){where} on {last.record}"
        yield f"{name} last error: {what}, {_span(last.at)} ago"
    for stall in replica.stalls:
        yield f"{name} is stalled for {_span(stall.since)} on {stall}"
    if replica.overdue:
        yield f"{name} has calls that ran past their timeout: {replica.overdue}; see its log"
    if replica.held:
        yield f"{name} holds: {spans_text(replica.held_offsets, MOST_SPANS)}"
    if replica.publish_error:
        yield f"{name} cannot publish: {replica.publish_error}"


def _settings(fleet: FleetStatus, all_settings: bool) -> list[tuple[object, ...]]:
    """Replicas differ during a deploy, and then each value has a row."""
    if not fleet.replicas:
        return [(o.field, o.value, o.source + _note(o)) for o in fleet.overrides]
    notes = {(field_name(o.field), o.source): _note(o) for o in fleet.overrides}
    rows = {
        (
            name,
            _value(name, s.value),
            s.source + notes.get((name, s.source), ""),
        ): 0
        for replica in fleet.replicas.values()
        for name, s in replica.settings.items()
        if all_settings or s.source != "code"
    }
    return sorted(rows)


def _value(name: str, value: float) -> str:
    if name == "rate":
        return f"{value:g}/s" if value else "none"
    return str(value).lower().removesuffix(".0")


def _problems(fleet: FleetStatus) -> list[str]:
    stored = {f"{o.source}: {o.problem}" for o in fleet.overrides if o.problem}
    return sorted(stored.union(*(replica.invalid_settings for replica in fleet.replicas.values())))


def _note(override: Override) -> str:
    reason = f' "{override.reason}"' if override.reason else ""
    since = f" set {when(override.since)}" if override.since else ""
    return reason + since + (f", ends in {_span(override.until)}" if override.until else "")


def when(time: datetime) -> str:
    distance = f"in {_span(time)}" if time > datetime.now(UTC) else f"{_span(time)} ago"
    time = time.astimezone(UTC)
    day = "" if time.date() == datetime.now(UTC).date() else f"{time:%Y-%m-%d} "
    return f"{day}{time:%H:%M:%S} UTC ({distance})"


def _span(time: datetime) -> str:
    return backlog.duration((datetime.now(UTC) - time).total_seconds())
