"""The metrics: their catalogue, the counts behind them, and how Prometheus gets them."""
