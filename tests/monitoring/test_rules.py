"""`promtool test rules` on the rules as they are shipped.

The scenarios are written for the default settings. If you change a threshold, change them too.
"""

import pytest

from tests.monitoring import shipped
from tests.monitoring.fleet import (
    MINUTES,
    ONSET,
    expect,
    firing,
    from_onset,
    one_of_two,
    pair,
    replica,
)

ESCALATION = 15
BEFORE, AFTER = range(ONSET), range(ONSET + 2, MINUTES)
QUIET = {"succeeded": lambda m: m % 5 == 0, "extra_attempts": 0, "permanent": 0, "lag": 0}

# The alert, the minutes from the onset to its warning, and the series.
TROUBLE = {
    "a flood": ("GuardDeadLetterFlood", 2, pair(transient=from_onset(30))),
    "a flood on a silent baseline": (
        "GuardDeadLetterFlood",
        3,
        pair(**QUIET, transient=from_onset(4)),
    ),
    "a flood on a noisy baseline": (
        "GuardDeadLetterFlood",
        5,
        pair(permanent=0, transient=from_onset(60, before=30)),
    ),
    "a flood in a new service": (
        "GuardDeadLetterFlood",
        2,
        pair(alive=range(ONSET, MINUTES), transient=30),
    ),
    "unresolved": ("GuardDeadLettersUnresolved", 15, one_of_two(unresolved=from_onset(101))),
    "a tenth is rejected": (
        "GuardDeadLetterFlood",
        4,
        pair(succeeded=100, extra_attempts=0, permanent=from_onset(10), transient=5),
    ),
    "second attempts": ("GuardAttemptsRising", 12, pair(extra_attempts=from_onset(6000))),
    "lag that only the sum shows": ("GuardLagHigh", 5, pair(lag=from_onset(5100, before=4900))),
    "lag grows": ("GuardLagHigh", 14, pair(lag=from_onset(lambda m: 51 * (m + 1)))),
    "retry lag grows": ("GuardAttemptsRising", 13, pair(retry_lag=from_onset(lambda m: 99 * m))),
    "past half of retention": (
        "GuardNearRetention",
        5,
        one_of_two(retention_used=from_onset(0.51)),
    ),
    "a blocked partition, with a restart": (
        "GuardBlocked",
        8,
        one_of_two(blocked=from_onset(lambda m: 60 * (m if m < 12 else m - 11.5))),
    ),
    "an open breaker that probes": (
        "GuardBreakerNotClosed",
        2,
        one_of_two(state=from_onset(lambda m: ("open", "half_open")[m % 2], "closed")),
    ),
    "many dead tenants": ("GuardScopesOpen", 10, one_of_two(open_scopes=from_onset(21))),
    "no tokens": ("GuardBudgetEmpty", 6, one_of_two(paused=from_onset("budget"))),
    "no publishing": ("GuardStalled", 1, one_of_two(paused=from_onset("publish_failed"))),
    "a pause that outlives its replica": (
        "GuardPauseForgotten",
        60,
        replica("a", alive=range(ONSET + 30), paused=from_onset("operator"))
        + replica("b", alive=range(ONSET + 30, MINUTES), paused="operator"),
    ),
    "no Kafka": ("GuardKafkaAway", 1, one_of_two(kafka_up=from_onset(0, before=1))),
    "a stall that each restart hides for two minutes": (
        "GuardStalled",
        1,
        one_of_two(stalled=from_onset(lambda m: m % 6 < 4)),
    ),
    "no Redis": ("GuardRedisAway", 5, one_of_two(redis_up=from_onset(0, before=1))),
    "a typo": ("GuardInvalidSettings", 5, pair(invalid=from_onset(1))),
    "all replicas gone": ("GuardMetricsGone", 5, pair(alive=BEFORE)),
}
EXPIRY = {
    "while running": one_of_two(expired=from_onset(40, lasting=1)),
    "before the first scrape": replica(
        alive=range(ONSET, MINUTES), expired=from_onset(40, lasting=1)
    ),
}
CALM = {
    "healthy traffic": pair(),
    "a restart in place": pair(alive=[*BEFORE, *AFTER], restart=AFTER[0]),
    "a restart under new names": pair(alive=BEFORE)
    + replica("c", 0, alive=AFTER)
    + replica("d", 1, alive=AFTER),
    "one replica less": one_of_two(alive=BEFORE),
    "a new service": pair(alive=AFTER),
    "low volume, at which all fail": pair(
        **QUIET | {"permanent": from_onset(lambda m: m % 2), "extra_attempts": from_onset(1)}
    ),
    "no traffic": pair(**QUIET | {"succeeded": 0}),
    "many dead letters, as usual": pair(succeeded=400, permanent=20),
    "two replicas report one partition": replica("a", lag=6000) + replica("b", lag=6000),
    "a backlog that drains": pair(lag=lambda m: 4800 - 20 * m),
    "a short outage": pair(
        state=from_onset("open", "closed", lasting=2),
        paused=from_onset("breaker", lasting=2),
        lag=from_onset(6000, lasting=2),
    ),
    "a broker that is back at once": pair(kafka_up=from_onset(0, before=1, lasting=1)),
    "the same few tenants, down for a while": pair(
        open_scopes=from_onset(15), parked=from_onset(300, lasting=25)
    ),
    "blocking retries that each take a minute": pair(blocked=lambda m: 20 + 40 * (m % 2)),
    "a partition that is blocked for three minutes": pair(
        blocked=from_onset(lambda m: 60 * m, lasting=4)
    ),
    "a short pause": pair(paused=from_onset("operator", lasting=45)),
}


def test_every_alert_has_a_scenario():
    covered = {alert for alert, *_ in TROUBLE.values()} | {"GuardRecordsExpired"}
    covered |= {"GuardDegraded", "GuardPatienceEnding"}  # In test_partial_outages.py.
    covered |= {"GuardRecordsParked"}  # In test_scopes.py.
    assert covered == {rule["alert"] for rule in shipped.rules()}


@pytest.mark.parametrize("case", TROUBLE)
def test_trouble_warns_and_becomes_critical_15_minutes_later(prove, case):
    alert, minutes, series = TROUBLE[case]
    warned = ONSET + minutes
    # Prometheus 3 leaves the oldest sample out of a window, which can move an alert by a minute.
    checks = [
        firing(ONSET - 1, alert),
        firing(warned - 2, alert),
        firing(warned + 1, alert, "warning"),
        firing(warned + ESCALATION - 2, alert, "warning"),
        firing(warned + ESCALATION + 1, alert, "warning", "critical"),
    ]
    if case == "a flood on a noisy baseline":  # By now the flood is in its own baseline.
        checks.append(firing(MINUTES - 1, alert, "warning", "critical"))
    prove(series, alert, promql_expr_test=checks)


def test_a_rebalance_or_a_restart_starts_no_wait_again(prove):
    gap = ONSET + 12
    trouble = {
        "lag": from_onset(lambda m: 2000 + 200 * m),
        "retry_lag": from_onset(lambda m: 600 + 200 * m),
        # A replica that has just started has no partitions yet.
        "retention_used": from_onset(lambda m: 0 if ONSET + m == gap + 1 else 0.6),
        "unresolved": from_onset(101),
        "paused": from_onset("operator"),
    }
    series = replica("a", alive=range(gap), **trouble)
    series += replica("b", alive=range(gap + 1, MINUTES), **trouble)
    waits = {"GuardLagHigh": 5, "GuardNearRetention": 5}
    waits |= {"GuardAttemptsRising": 10, "GuardDeadLettersUnresolved": 15}
    checks = [
        firing(ONSET + wait + ESCALATION, alert, "warning", "critical")
        for alert, wait in waits.items()
    ]
    prove(series, promql_expr_test=[*checks, firing(ONSET + 60, "GuardPauseForgotten", "warning")])


@pytest.mark.parametrize("case", EXPIRY)
def test_expired_records_are_critical_at_once_for_an_hour(prove, case):
    alert = "GuardRecordsExpired"
    checks = [firing(ONSET + minutes, alert, "critical") for minutes in (0, 55)]
    checks += [firing(ONSET - 1, alert), firing(ONSET + 62, alert)]
    prove(EXPIRY[case], alert, promql_expr_test=checks)


def relabelled(series, minute):
    """From that minute on, the target has one more label."""
    for each in series:
        values = each["values"].split()
        yield each | {"values": " ".join([*values[:minute], "stale"])}
        named = each["series"].replace("}", ', zone="eu"}')
        yield {"series": named, "values": " ".join(["_"] * minute + values[minute:])}


def unscraped(series, minutes):
    for each in series:
        values = each["values"].split()
        values[ONSET : ONSET + minutes] = ["stale", *["_"] * (minutes - 1)]
        yield each | {"values": " ".join(values)}


OLD_COUNT = {"expired": lambda m: 40 * (m == 5), "transient": lambda m: m % 2, "permanent": 0}
"""With a steady trickle of dead letters, whose sum over a gap would look like a flood."""
DISTURBED = {
    "gains a label": lambda series: relabelled(series, ONSET),
    "is not scraped for 70 minutes": lambda series: unscraped(series, 70),
}


def has_fired(alert, minutes):
    firing = f'ALERTS{{alertname="{alert}", alertstate="firing"}}'
    return f"count(count by (alertname) (max_over_time({firing}[{minutes}m])))"


@pytest.mark.parametrize("alert", ["GuardRecordsExpired", "GuardDeadLetterFlood"])
@pytest.mark.parametrize("case", DISTURBED)
def test_an_old_count_raises_nothing_when_a_target(prove, case, alert):
    series = list(DISTURBED[case](replica(**OLD_COUNT)))
    checks = [expect(MINUTES - 1, has_fired(alert, MINUTES - ONSET), {})]
    checks.append(expect(MINUTES - 1, "sum(guard_records_expired_total)", {"{}": 40}))
    prove(series, alert, promql_expr_test=checks)


@pytest.mark.parametrize("case", DISTURBED)
def test_records_that_expire_on_top_of_an_old_count_page_when_a_target(prove, case):
    series = DISTURBED[case](replica(expired=lambda m: {5: 40, ONSET: 3}.get(m, 0)))
    alert = "GuardRecordsExpired"
    prove(
        list(series), alert, promql_expr_test=[expect(MINUTES - 1, has_fired(alert, 90), {"{}": 1})]
    )


@pytest.mark.parametrize(
    "pod", [{"instance": "new"}, {"restart": ONSET}], ids=["a new pod", "a restart in place"]
)
def test_dead_letters_before_the_first_scrape_are_a_flood(prove, pod):
    alive = range(0 if "restart" in pod else ONSET, MINUTES)
    series = replica("old", 1) + replica(**pod, alive=alive, transient=from_onset(100, lasting=1))
    alert = "GuardDeadLetterFlood"
    checks = [
        firing(ONSET - 1, alert),
        firing(ONSET + 2, alert, "warning"),
        firing(ONSET + 7, alert),
    ]
    shown = f"{queries(0)['Dead letters, last 5 min']} >= bool 100"
    prove(series, alert, promql_expr_test=[*checks, expect(ONSET, shown, {"{}": 1})])


def test_grafanas_rule_for_prometheus_is_silent_while_it_answers(prove):
    rule = shipped.grafana_rules()[-1]
    assert rule["title"].startswith("GuardPrometheusAway")
    prove(
        replica(), rules=False, promql_expr_test=[expect(5, rule["data"][0]["model"]["expr"], {})]
    )


@pytest.mark.parametrize("case", CALM)
def test_no_alert_fires_on(prove, case):
    # From when there is a baseline. Before that, the floors are all that the rules have.
    since = 75 if case == "many dead letters, as usual" else 0
    ever = f'max_over_time(ALERTS{{alertstate="firing"}}[{MINUTES - since}m])'
    seen = expect(MINUTES - 1, "count(count by (group) (guard_paused))", {"{}": 1})
    prove(CALM[case], promql_expr_test=[seen, expect(MINUTES - 1, ever, {})])


def test_a_notification_names_the_downstream_and_links_on(prove):
    (rule, _) = [rule for rule in shipped.rules() if rule["alert"] == "GuardBreakerNotClosed"]
    series = [
        {"series": each["series"].replace("billing", "eu&us billing"), "values": each["values"]}
        for each in replica(state="open")
    ]
    alert = {
        "exp_labels": {"group": "eu&us billing", "downstream": "payments", **rule["labels"]},
        "exp_annotations": {
            "summary": "eu&us billing is paused because calls to payments fail",
            "dashboard_url": "http://localhost:3000/d/kafka-guard?viewPanel=20"
            "&var-datasource=prometheus&var-group=eu%26us+billing",
            "runbook_url": rule["annotations"]["runbook_url"],
        },
    }
    check = {"eval_time": "5m", "alertname": rule["alert"], "exp_alerts": [alert]}
    prove(series, rule["alert"], alert_rule_test=[check])


def queries(index):
    return {p["title"]: shipped.filled(p["targets"][index]["expr"]) for p in shipped.panels()}


def test_the_top_row_is_right_over_several_replicas(prove):
    query, second = queries(0), queries(-1)
    series = [
        *replica("a", 0, lag=100, age=7, paused=from_onset("breaker", lasting=30), permanent=2),
        *replica("b", 1, lag=20, age=3, permanent=1),
        *replica("c", 1, lag=19, age=3, permanent=0),
    ]
    why = '{group="billing", downstream="payments", reason="breaker"}'
    during, after = ONSET + 20, ONSET + 40
    checks = [
        expect(during, query["Is it paused?"], {"{}": 1}),
        expect(during, query["Why do records wait?"], {why: 1}),
        # The last step of 30 s that saw it running was half a minute before the onset's sample.
        expect(during, query["Paused for"], {"{}": 20 * 60 + 30}),
        expect(during, query["Records behind"], {"{}": 120}),
        expect(during, query["Time behind"], {"{}": 7}),
        expect(during, query["Dead letters, last 5 min"], {"{}": 15}),
        expect(after, query["Is it paused?"], {"{}": 0}),
        expect(after, query["Why do records wait?"], {}),
        # Grafana shows no text of ours for an empty answer in these two.
        expect(during, second["Why do records wait?"], {}),
        expect(after, second["Why do records wait?"], {"{}": 0}),
        expect(after, query["Pause reasons"], {'{group="billing", downstream="payments"}': 0}),
        expect(after, query["Paused for"], {"{}": 0}),
        # With no replica left, nothing may claim that it is not paused.
        expect(MINUTES + 10, second["Why do records wait?"], {}),
        expect(MINUTES + 10, query["Paused for"], {}),
    ]
    prove(series, rules=False, promql_expr_test=checks)


def test_the_first_row_says_why_how_late_and_when_it_catches_up(prove):
    query, second = queries(0), queries(-1)
    first_row = {p["title"] for p in shipped.panels() if p["gridPos"]["y"] == 0}
    assert first_row >= {"Why do records wait?", "Time behind", "Data is lost in", "Caught up in"}
    stuck, draining = ONSET + 5, ONSET + 15
    series = pair(
        lag=2900,
        retry_lag=100,
        age=from_onset(3000, before=2),
        blocked=from_onset(300, lasting=10),
        leaving=from_onset(lambda m: 0 if m < 10 else 150, before=100),
    )
    why = '{group="billing", downstream="payments", reason="blocked"}'
    checks = [
        expect(ONSET - 1, query["Caught up in"], {"{}": 0}),
        expect(stuck, query["Is it paused?"], {"{}": 2}),
        expect(stuck, query["Why do records wait?"], {why: 300}),
        expect(stuck, second["Why do records wait?"], {}),
        expect(stuck, query["Data is lost in"], {"{}": 83_400}),
        expect(stuck, query["Caught up in"], {"{}": -1}),
        expect(draining, query["Records a second"], {"{}": 200}),
        expect(draining, second["Records a second"], {"{}": 300}),
        expect(draining, query["Caught up in"], {"{}": 60}),
        expect(MINUTES + 10, query["Caught up in"], {}),
    ]
    prove(series, rules=False, promql_expr_test=checks)


def test_the_first_row_reassures_nobody_without_kafka_or_in_a_stall(prove):
    query, second = queries(0), queries(-1)
    series = one_of_two(
        kafka_up=from_onset(0, before=1, lasting=10), stalled=lambda minute: minute > ONSET + 10
    )
    series = [each for each in series if "retention_margin" not in each["series"]]
    why, away, stalled = "Why do records wait?", ONSET + 5, ONSET + 15
    checks = [
        expect(ONSET - 1, query["Data is lost in"], {"{}": -1}),
        expect(away, query[why], {'{group="billing", reason="Kafka is away"}': 1}),
        expect(away, second[why], {}),
        expect(away, query["Caught up in"], {}),
        expect(away, query["Data is lost in"], {}),
        expect(
            stalled, query[why], {'{group="billing", downstream="payments", reason="stalled"}': 1}
        ),
        expect(stalled, second[why], {}),
        expect(MINUTES + 10, query["Data is lost in"], {}),
    ]
    prove(series, rules=False, promql_expr_test=checks)


def test_a_stream_keeps_up_beside_its_retries_unless_it_is_paused(prove):
    series, estimate = pair(age=170, paused=from_onset("breaker")), queries(0)["Caught up in"]
    checks = [expect(ONSET - 1, estimate, {"{}": 0}), expect(ONSET + 1, estimate, {"{}": -1})]
    prove(series, rules=False, promql_expr_test=checks)


def test_a_stream_whose_records_all_wait_does_not_keep_up(prove):
    series = pair(age=170, lag=0, leaving=from_onset(0, before=100))
    estimate = queries(0)["Caught up in"]
    checks = [expect(ONSET - 1, estimate, {"{}": 0}), expect(ONSET + 1, estimate, {"{}": -1})]
    prove(series, rules=False, promql_expr_test=checks)


def test_the_pies_count_the_failures_in_the_range_and_no_others(prove):
    def failures(error, values):
        labels = f'group="g", downstream="d", topic="t", kind="unexpected", error="{error}"'
        return {"series": f"guard_failures_total{{{labels}}}", "values": values}

    series = [
        failures("OnAReplicaThatHasGone", "_x80 5 5 5 stale"),
        failures("LongAgoWithAFailedScrape", "900x59 stale 900x60"),
    ]
    check = expect(
        120, queries(0)["Share of failures by error"], {'{error="OnAReplicaThatHasGone"}': 5}
    )
    prove(series, rules=False, promql_expr_test=[check])


def test_promtool_accepts_the_configuration_of_compose(promtool):
    promtool("check", "config", shipped.FOLDER / "prometheus/prometheus.yaml")
