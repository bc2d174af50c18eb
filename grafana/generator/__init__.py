"""Makes the dashboards and both kinds of alert rules from settings.toml and the runbook."""
