"""The pieces of PromQL that panels share."""

from guard.metrics.catalogue import CONSUMER_LAG, FAILURES, PAUSED, Metric

VARIABLES = ("group", "downstream", "topic")


def chosen(metric: Metric, *matchers: str, suffix: str = "") -> str:
    """The metric's series, within those of the dashboard's variables that it has as labels."""
    within = [f'{name}=~"${name}"' for name in VARIABLES if name in metric.labels]
    return f"{metric.name}{suffix}{{{', '.join([*within, *matchers])}}}"


def merged(metric: Metric, *matchers: str) -> str:
    """A gauge with its replicas combined, since several may report the same thing."""
    return f"{metric.merge} by ({', '.join(metric.labels)}) ({chosen(metric, *matchers)})"


def rate(metric: Metric, by: str, suffix: str = "") -> str:
    return f"sum by ({by}) (rate({chosen(metric, suffix=suffix)}[$__rate_interval]))"


def lag(by: str) -> str:
    return f"sum by ({by}) ({merged(CONSUMER_LAG)})"


def failures_in_range(by: str) -> str:
    # An error's series begins with its first failures, which `increase` would leave out.
    series = chosen(FAILURES)
    # Over windows, since its replica may be gone by now, and one scrape may have failed.
    new = f"max_over_time({series}[$__range]) unless max_over_time({series}[5m] offset $__range)"
    return f"sum by ({by}) (({new}) or increase({series}[$__range])) > 0"


def paused_for() -> str:
    """Since it was last seen running, or else first seen, or else since just now. 0 if it runs."""
    paused, steps = f"max by (group, downstream) ({chosen(PAUSED)})", "[1d:30s]"
    running = f"time() - max_over_time(timestamp({paused} == 0){steps})"
    seen = f"time() - min_over_time(timestamp({paused}){steps})"
    return f"max(clamp_min({running} or {seen} or {paused}, 1) * {paused})"
