"""The runbook as a dashboard, so that an alert's link works with nothing else to host."""

import re
import zlib
from typing import Any

from grafana.generator.dashboard import SCHEMA_VERSION, TAGS

UID = "kafka-guard-runbook"


def sections(markdown: str) -> dict[str, str]:
    """The text under each second-level heading."""
    _, *parts = re.split(r"(?m)^## +(.+)\n", markdown)
    return {title: text.strip() for title, text in zip(parts[::2], parts[1::2], strict=True)}


def panel_id(title: str) -> int:
    """From the title, so that a new section does not move the links to the others."""
    return zlib.crc32(title.encode()) % 1_000_000 + 1


def dashboard(markdown: str) -> dict[str, Any]:
    panels, y = [], 0
    for title, text in sections(markdown).items():
        height = 3 + len(text.splitlines()) * 2 // 3
        panels.append(
            {
                "id": panel_id(title),
                "type": "text",
                "title": title,
                "gridPos": {"x": 0, "y": y, "w": 24, "h": height},
                "options": {"mode": "markdown", "content": text},
            }
        )
        y += height
    return {
        "uid": UID,
        "title": "kafka-guard runbook",
        "description": "What each alert means, and the commands to run.",
        "tags": TAGS,
        "schemaVersion": SCHEMA_VERSION,
        "panels": panels,
    }
