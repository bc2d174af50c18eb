"""Reads settings.toml. A key that is missing, misspelt or out of range is an error."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from guard import values


def _whole_seconds(value: object) -> int:
    return round(values.duration(value))


Seconds = Annotated[int, BeforeValidator(_whole_seconds)]
Window = Annotated[Seconds, Field(gt=0)]
Number = Annotated[float, BeforeValidator(values.number)]
Share = Annotated[float, BeforeValidator(values.share), Field(le=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Usual(_Section):
    window: Window
    gap: Window


class Wait(_Section):
    wait: Seconds


class Windowed(Wait):
    window: Window


class Level(Wait):
    above: Number


class Growth(Windowed):
    by: Number


class Flood(Windowed):
    times_usual: Number
    floor: Number
    ceiling: Number


class Jump(Windowed):
    times_usual: Number
    least_share: Share
    least_records: Number


class Rise(Windowed):
    above_usual: Number
    least_records: Number


class Portion(Wait):
    share: Share


class WindowedPortion(Windowed):
    share: Share


class Settings(_Section):
    grafana_url: Annotated[str, Field(pattern=r"^https?://\S+$")]
    runbook_url: Annotated[str, Field(pattern=r"^(https?://\S+)?$")]
    datasource_uid: Annotated[str, Field(pattern=r"^[\w-]{1,40}$")]
    critical_after: Window
    usual: Usual
    dead_letter_flood: Flood
    dead_letters_unresolved: Level
    permanent_failures: Jump
    attempts_rising: Rise
    lag_high: Level
    lag_growing: Growth
    retry_lag_growing: Growth
    near_retention: Portion
    records_expired: Windowed
    breaker_not_closed: Wait
    budget_empty: WindowedPortion
    publish_failing: Wait
    pause_forgotten: Wait
    redis_away: Wait
    invalid_settings: Wait
    metrics_gone: Windowed


def load(path: Path) -> Settings:
    """Raises `ValueError`, with each wrong key and why."""
    try:
        return Settings.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ValueError("; ".join(problems)) from None


def span(seconds: int) -> str:
    """A duration as Prometheus and Grafana write it."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds and seconds % size == 0:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
