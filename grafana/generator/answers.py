"""The top of the dashboard: why records wait, how late they are, and when that will end."""

from grafana.generator.panel import DOWNSTREAM, Panel
from grafana.generator.queries import chosen, gain, merged, paused_for
from guard.fleet.backlog import DRAINS, FLOWS, KEEPS_UP, LEAST_GAIN
from guard.metrics import catalogue as c

_CAUSES = {
    "blocked": f"max by (group, downstream) ({chosen(c.BLOCKED)})",
    "degraded": merged(c.DEGRADED),
    "parked": f"max by (group, downstream) ({chosen(c.PARKED)})",
    "stalled": f"max by (group, downstream) ({chosen(c.STALLED)})",
    "Kafka is away": f"1 - {merged(c.KAFKA_UP)}",
}
_WAITS = " or ".join(
    f'label_replace({cause} > 0, "reason", "{name}", "", "")' for name, cause in _CAUSES.items()
)
_KNOWN = f"min({chosen(c.KAFKA_UP)}) == 1"
"""Without Kafka, a replica sees no new record, and would seem to have nothing to do."""
_AGE = f"max({chosen(c.OLDEST_AGE)})"
_IN, _OUT = (f"sum({chosen(metric)})" for metric in (c.ARRIVING, c.LEAVING))
_LEFT = f"(sum({merged(c.UNFINISHED)}) + (sum({merged(c.RETRY_LAG)}) or vector(0)))"
_ONLY_RETRIES = (
    f"({_LEFT} - sum({chosen(c.WAITING)}) <= {KEEPS_UP:g} * {_OUT}) "
    f"and {_OUT} > {FLOWS} * {_IN} - {LEAST_GAIN} "
    f"and {_OUT} < {DRAINS} * {_IN} + {LEAST_GAIN} unless max({chosen(c.PAUSED)}) > 0"
)

IS_PAUSED = Panel(
    1,
    "Is it paused?",
    "Paused if a replica has stopped its calls. Blocked if records that wait stop a partition.",
    "none",
    {"paused": f"max({chosen(c.PAUSED)} or 2 * ({chosen(c.BLOCKED)} > bool 0))"},
    "stat",
    states={0: ("Running", "green"), 1: ("Paused", "red"), 2: ("Blocked", "red")},
    empty="No metrics",
)
WHY = Panel(
    2,
    "Why do records wait?",
    "Each pause that holds, and any other cause. For one key: guard find KEY.",
    "none",
    # A stat that shows names is blank for an empty answer, so "No trouble" has to be a series.
    {
        DOWNSTREAM + ": {{reason}}": f"{merged(c.PAUSED)} > 0 or {_WAITS}",
        "No trouble": f"max({chosen(c.PAUSED)}) == 0 unless on () ({_WAITS})",
    },
    "stat",
    colour="red",
    shows="name",
)
MARGIN = Panel(
    7,
    "Data is lost in",
    "Until retention may delete an unfinished record, in its topic or in a retry topic.",
    "s",
    {"margin": f"min({chosen(c.RETENTION_MARGIN)}) or -({_KNOWN})"},
    "stat",
    states={0: ("Now", "red"), -1: ("No end in sight", "text")},
    empty="Unknown",
)
FLOW = Panel(
    8,
    "Records a second",
    "Written to the topics, and finished for good.",
    "short",
    {"in": _IN, "out": _OUT},
    "stat",
    shows="value_and_name",
)
CATCH_UP = Panel(
    9,
    "Caught up in",
    "At the present pace. It also keeps up while some records wait, and all others flow.",
    "s",
    {
        "estimate": f"(0 * ({_AGE} < {KEEPS_UP:g} or {_ONLY_RETRIES}) "
        f"or {_LEFT} / ({_OUT} - {_IN} >= {LEAST_GAIN}) or 0 * {_LEFT} - 1) and {_KNOWN}"
    },
    "stat",
    states={0: ("It keeps up", "green"), -1: ("Not catching up", "red")},
    empty="Unknown",
)
SINCE = Panel(
    3,
    "Paused for",
    "The longest pause that still holds, to within 30 seconds and up to a day.",
    "s",
    {"paused for": paused_for()},
    "stat",
    states={0: ("Not paused", "green")},
    colour="red",
    empty="No metrics",
)
BEHIND = Panel(
    4,
    "Records behind",
    "Lag on the main topics, from the oldest unfinished record. It stays true while paused.",
    "short",
    {"lag": f"sum({merged(c.CONSUMER_LAG)})"},
    "stat",
)
OLDEST = Panel(
    5,
    "Time behind",
    "The age of the oldest record that is not finished.",
    "s",
    {"age": _AGE},
    "stat",
)
_DEAD_LATELY = gain(c.DEAD_LETTERS, chosen(c.DEAD_LETTERS), "5m", "", across_gaps=False)
DEAD_NOW = Panel(
    6,
    "Dead letters, last 5 min",
    "Records that went to a dead-letter topic in the last five minutes.",
    "short",
    {"dead letters": f"round({_DEAD_LATELY})"},
    "stat",
    colour="orange",
)
