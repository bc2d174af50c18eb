"""A circuit breaker and a shared retry budget for async Kafka consumers."""
