"""`guard demo`: two consumers read the same orders through an outage, and one is guarded."""
