"""The metrics: their catalogue, the counts behind them, and how Prometheus gets them.

Only `collect_workers` is public.
"""

from guard.metrics.collector import collect_workers

__all__ = ["collect_workers"]
