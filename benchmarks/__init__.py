"""The evidence: a chaos run, and benchmarks against the alternatives."""
