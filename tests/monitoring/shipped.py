"""The files under grafana/, as Grafana and Prometheus would read them."""

import json
import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "grafana"
RULES_FILE = FOLDER / "prometheus/rules.yaml"


def load(name):
    text = (FOLDER / name).read_text()
    return json.loads(text) if name.endswith(".json") else yaml.safe_load(text)


def rules():
    return load("prometheus/rules.yaml")["groups"][0]["rules"]


def grafana_rules():
    return load("provisioning/alerting/kafka-guard.yaml")["groups"][0]["rules"]


def panels():
    return [p for p in load("dashboards/kafka-guard.json")["panels"] if p["type"] != "row"]


def variables():
    listed = load("dashboards/kafka-guard.json")["templating"]["list"]
    return [variable for variable in listed if variable["type"] == "query"]


def filled(expression, rate_interval="5m", range="1h", **chosen):
    """A dashboard query with its variables filled in. One that is not chosen is "All"."""
    values = {"__rate_interval": rate_interval, "__range": range}
    for name in ("group", "downstream", "topic"):
        values[name] = chosen[name].replace(".", r"\\.") if name in chosen else ".*"
    return re.sub(r"\$(\w+)", lambda found: values[found[1]], expression)
