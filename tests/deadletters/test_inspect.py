"""`guard dlt list`, `show`, `stats` and `export`, on Apache Kafka."""

import json
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path

import confluent_kafka
import pytest
import typer

from guard.api.errors import ConfigError
from guard.cli import app
from guard.cli.dlt_flags import FilterFlags
from guard.deadletters.connection import connect
from guard.deadletters.filters import read_place
from guard.deadletters.parse import parse
from guard.deadletters.reader import scan
from guard.kafka.clients import Cluster
from guard.wire.envelope import Envelope
from guard.wire.message import Outgoing
from tests.deadletters.support import dlt, failure, publish, spring_headers, stored, written
from tests.support import eventually

MARCH = datetime(2025, 3, 1, 12, tzinfo=UTC)
BINARY = failure(1, b"\xff\0", key=b"\xfe", headers=[("h", None)], failed_at=MARCH)


@pytest.fixture
async def mixed(broker):
    await broker.create(broker.dlt)
    others = [
        failure(2, b"\x1b[2J", group="audit", reason="\x1b]0;title\x07 [bold]", error="a.Slow"),
        Outgoing(broker.dlt, b"k", b"java", spring_headers("legacy", 0, 9)),
        Outgoing(broker.dlt, None, b"who wrote this?", []),
    ]
    await publish(broker, [BINARY, *others])
    return broker


@pytest.mark.apache
async def test_list_and_stats_hide_nothing_and_obey_no_record(mixed):
    listed = (await dlt(mixed, "list")).out
    for expected in ("orders[0]@1", "legacy[0]@9", "(unreadable)", "[bold]", "4 dead letters."):
        assert expected in listed
    assert "\x1b" not in listed and "\x07" not in listed

    latest = (await dlt(mixed, "list", "--origin", "orders", "--limit", 1, "--json")).json
    assert (latest["total"], [x["group"] for x in latest["letters"]]) == (2, ["audit"])

    stats = (await dlt(mixed, "stats", "--json")).json
    assert {row["group"]: row["count"] for row in stats["errors"]} == dict.fromkeys(
        ["billing", "audit", "java", ""], 1
    )


@pytest.mark.apache
async def test_show(mixed):
    shown = (await dlt(mixed, "show", f"{mixed.dlt}:0:1")).out
    assert r"\x1b[2J" in shown and "Traceback" in shown and "\x1b" not in shown
    assert "who wrote this?" in (await dlt(mixed, "show", "0:3")).out
    missing = await dlt(mixed, "show", "0:4")
    assert (missing.code, missing.err) == (1, f"guard: {mixed.dlt} has no record at 0:4\n")


@pytest.mark.apache
async def test_an_export_rebuilds_the_original_and_never_overwrites(mixed, tmp_path):
    file = tmp_path / "out.jsonl"
    assert (await dlt(mixed, "export", "-o", file)).code == 0
    lines = file.read_text().splitlines()
    assert Envelope.model_validate_json(lines[0]).original() == BINARY.original
    assert [json.loads(x)["original_value"] for x in lines[2:]] == ["java", "who wrote this?"]
    assert (await dlt(mixed, "export", "-o", file, "--group", "audit")).code == 2
    assert file.read_text().splitlines() == lines


@pytest.mark.apache
async def test_a_misspelt_topic_is_named_and_not_created(broker, tmp_path):
    ran = await dlt(broker, "export", "-o", tmp_path / "out")
    assert ran.code == 1 and f"the topic {broker.dlt} does not exist" in ran.err
    assert broker.dlt not in await broker.admin.list_topics()
    assert not list(tmp_path.iterdir())


@pytest.mark.apache
async def test_transactions_and_header_names_that_are_not_utf8_stop_no_scan(broker):
    await broker.create(broker.dlt, 2)
    options = {"bootstrap.servers": broker.bootstrap, "transactional.id": broker.group}
    producer = confluent_kafka.Producer(options)
    producer.init_transactions()
    for value, headers, end in [
        (b"odd", [(b"\xff", b"x")], producer.commit_transaction),
        (b"plain", [], producer.commit_transaction),
        (b"aborted", [], producer.abort_transaction),
    ]:
        producer.begin_transaction()
        for partition in (0, 1):
            producer.produce(broker.dlt, value, partition=partition, headers=headers)
        producer.flush()
        end()

    async def all_committed():
        async with connect(Cluster([broker.bootstrap])) as connection:
            found = [letter.original.value async for letter in scan(connection, [broker.dlt])]
        return len(found) >= 4 and sorted(found)

    assert await eventually(all_committed) == [b"odd", b"odd", b"plain", b"plain"]


@pytest.mark.parametrize(
    ("given", "matches"),
    [
        ({"group": ["audit", " billing "]}, True),
        ({"group": ["audit"]}, False),
        ({"origin": ["a, orders"]}, True),
        ({"origin": ["order"]}, False),
        ({"kind": ["Not-Ready"]}, True),
        ({"kind": ["transient"]}, False),
        ({"error": ["connecterror"]}, True),
        ({"error": ["Error"]}, False),
        ({"key": ["hex:FE"]}, True),
        ({"key": [r"\xfe"]}, True),
        ({"key": ["fe"]}, False),
        ({"since": "2025-03-01T12:00", "until": "1d"}, True),
        ({"until": "2025-03-01T12:00"}, False),
        ({"group": ["billing"], "since": "1h"}, False),
    ],
)
def test_filters(given, matches):
    failed = failure(key=b"\xfe", kind="not_ready", error="httpx.ConnectError", failed_at=MARCH)
    assert FilterFlags(**given).filter().matches(parse(stored(written(failed)))) is matches


@pytest.mark.parametrize(
    ("given", "message"),
    [({"kind": ["fatal"]}, "--kind: 'fatal'"), ({"since": "1d", "until": "7d"}, "earlier")],
)
def test_a_filter_that_can_match_nothing_is_refused(given, message):
    with pytest.raises(ConfigError, match=message):
        FilterFlags(**given).filter()


def test_a_name_that_no_letter_has_is_pointed_out():
    wanted = FilterFlags(group=["BILLING"], origin=["orders"], error=["valueerror", "Z"]).filter()
    assert not wanted.matches(parse(stored(written(failure()))))
    assert list(wanted.unknown_names()) == [
        "No dead letter has the group 'BILLING'; did you mean billing?",
        "No dead letter has the error 'Z'",
    ]


def test_an_origin_is_not_taken_for_a_place():
    assert read_place("dlt[1]@7", ["dlt"]) == read_place(" 1:7", ["dlt"]) == ("dlt", 1, 7)
    with pytest.raises(ValueError, match="list --origin orders"):
        read_place("orders[1]@7", ["dlt"])


@pytest.mark.parametrize("page", ["dead-letters", "console"])
def test_the_manual_uses_real_commands_and_flags(page):
    manual = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text().replace("\\\n", "")
    examples = re.findall(r"(?m)^guard (.*)$", manual)
    assert examples
    for example in examples:
        command, words = typer.main.get_command(app), shlex.split(example, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("guard", words)
