"""Dashboards and alert rules. It is a package only so that `python -m grafana.generator` runs."""
