"""Records a second, beside a tuned loop and other frameworks."""

from collections.abc import Iterator, Mapping
from functools import partial

from benchmarks.compare.bench import Bench, Line
from tests.servers.postgres import PostgresServer

BATCH = 500


def _rates(bench: Bench, runs: Mapping, rounds: int) -> dict[str, float]:
    found = bench.interleave(runs, rounds)
    return {name: figures["rate"] for name, figures in zip(runs, found, strict=True)}


def _line(
    work: str, rates: Mapping[str, float], own: str, targets: Mapping[str, float | None]
) -> Line:
    """`own` is the guard's rate. `targets` are the ratios to reach against other rates, if any."""
    ratios = {name: rates[own] / rates[name] for name in targets}
    return Line(
        work,
        "; ".join(f"{name} {rates[name]:,.0f}/s" for name in (own, *targets)),
        "; ".join(f"{ratio:.2f}x {name}" for name, ratio in ratios.items()),
        "; ".join(f"{target:g}x" if target else "none" for target in targets.values()),
        all(ratios[name] >= (target or 0) for name, target in targets.items()),
    )


def empty(bench: Bench) -> Iterator[Line]:
    records = bench.size(600_000)
    run = partial(bench.run, topic=bench.filled(records), records=records)
    runs = {
        "guard": run("guarded", work="empty"),
        "tuned loop": run("bare", work="empty"),
        "guard in batches": run("guarded", work="empty_batch", batch=BATCH),
    }
    rates = _rates(bench, runs, 5)
    yield _line("Empty handler", rates, "guard", {"tuned loop": 0.8})
    yield _line("Empty batch handler", rates, "guard in batches", {"tuned loop": 1})


def model(bench: Bench) -> Iterator[Line]:
    records = bench.size(300_000)
    run = partial(bench.run, topic=bench.filled(records), work="model")
    faststream = partial(run, "with_faststream", ack="ACK_FIRST")
    # The slower ones read less of the topic, so that all run for about as long.
    runs = {
        "guard": run("guarded", records=records),
        "guard in batches": run("guarded", records=records, work="model_batch", batch=BATCH),
        "FastStream": faststream(records=records // 20),
        "FastStream in batches": faststream(records=records // 4, batch=BATCH),
        "kstreams": run("with_kstreams", records=records // 2),
    }
    rates = _rates(bench, runs, 3)
    yield _line("JSON into a pydantic model", rates, "guard", {"FastStream": 10, "kstreams": 1})
    targets = {"FastStream": 25, "FastStream in batches": 1}
    yield _line("JSON into pydantic models, in batches", rates, "guard in batches", targets)


def bulk(bench: Bench) -> Iterator[Line]:
    records = bench.size(150_000)
    spec = {"topic": bench.filled(records), "records": records, "work": "insert", "batch": BATCH}
    with PostgresServer() as postgres:
        run = partial(bench.run, postgres=postgres.url, **spec)
        # One connection and one batch at a time on both sides, or the guard would win by overlap.
        runs = {"guard": run("guarded", options={"concurrency": 1}), "batch loop": run("bare")}
        rates = _rates(bench, runs, 3)
    yield _line("Bulk inserts into PostgreSQL", rates, "guard", {"batch loop": 0.9})


def slow(bench: Bench) -> Iterator[Line]:
    records, concurrency = bench.size(30_000), 128
    options = {"ordering": "key", "concurrency": concurrency}
    run = partial(bench.run, topic=bench.filled(records), work="slow", options=options)
    runs = {
        "guard": run("guarded", records=records),
        "pyrallel-consumer": run("with_pyrallel", records=records // 4),
        "plain tasks": run("tasks", records=records // 2),
    }
    rates = _rates(bench, runs, 3) | {"ideal": concurrency / 0.01}
    targets = {"ideal": 0.92, "pyrallel-consumer": 1, "plain tasks": None}
    yield _line("10 ms handler, key order", rates, "guard", targets)
