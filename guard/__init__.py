"""A circuit breaker and a shared retry budget for async Kafka consumers.

The public API is these names, `guard.metrics.collect_workers`, and what `guard.middleware` and
`guard.testing` export. The rest may change.
"""

from guard.app import Guard
from guard.errors import (
    ConfigError,
    PermanentError,
    RetryLater,
    Skip,
    StartupError,
    Throttled,
    TransientError,
)
from guard.options import Breaker, Budget, DeadLetters, Retry, exponential
from guard.record import Record

__all__ = [
    "Breaker",
    "Budget",
    "ConfigError",
    "DeadLetters",
    "Guard",
    "PermanentError",
    "Record",
    "Retry",
    "RetryLater",
    "Skip",
    "StartupError",
    "Throttled",
    "TransientError",
    "exponential",
]
