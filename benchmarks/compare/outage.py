"""An outage longer than the retry chain, at 10 records a second.

The load is light, so the contenders run at once, each with its own topic and dependency. The
resume is the time from the recovery until the last record produced before it has been handled.
"""

import socketserver
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from statistics import median

from benchmarks import spring
from benchmarks.compare.bench import Bench, Figures, Line, medians
from benchmarks.topics import wait_until

PEERS = {"Spring": "none", "with Resilience4j": "default", "with Resilience4j tuned": "tuned"}
"""Each with its preset in Retrying.java."""
NAMES = ("guard", *PEERS)
DELAY = 3
OUTAGES = (21, 22.5, 24, 25.5, 27, 28.5, 30)
"""Seconds. They end at different points of a breaker's 10 s cycle."""


class Dependency(socketserver.TCPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Call)
        self.up, self.refused = True, 0
        self.handled: dict[int, float] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Call(socketserver.StreamRequestHandler):
    server: Dependency

    def handle(self) -> None:
        number, up = int(self.rfile.readline()), self.server.up
        if up:
            self.server.handled.setdefault(number, time.monotonic())
        else:
            self.server.refused += 1
        self.wfile.write(b"+" if up else b"-")


def _enter(bench: Bench, name: str, stack: ExitStack) -> tuple[str, Dependency]:
    topic, dependency = bench.topic(1), stack.enter_context(Dependency())
    stack.callback(dependency.shutdown)
    common = {"topic": topic, "port": dependency.server_address[1]}
    if name == "guard":
        process = bench.start("guarded", work="call", delay=DELAY, **common)
    else:
        common |= {"delay": DELAY * 1000, "breaker": PEERS[name]}
        log = bench.folder / f"{topic}.log"
        process = spring.start("retrying", bench.topics.bootstrap, topic, log, **common)
    stack.callback(process.kill)
    producer = bench.topics.producer()
    producer.produce(topic, b"0")
    producer.flush(60)
    process.wait_until(lambda: bool(dependency.handled), 120)
    return topic, dependency


def _round(bench: Bench, seconds: float) -> list[Figures]:
    topics, producer, sent = bench.topics, bench.topics.producer(), 1

    def written(topic: str, kind: str) -> int:
        return sum(topics.ends(t for t in topics.containing(topic) if kind in t).values())

    with ExitStack() as stack:
        entered = [_enter(bench, name, stack) for name in NAMES]
        for up, length in ((True, 2), (False, seconds), (True, 12)):
            switched, before = time.monotonic(), sent
            for _, dependency in entered:
                dependency.up = up
            for tick in range(1, int(10 * length) + 1):
                for topic, _ in entered:
                    producer.produce(topic, b"%d" % sent, b"%d" % sent)
                sent += 1
                time.sleep(max(0, switched + tick / 10 - time.monotonic()))
        producer.flush(60)
        if not wait_until(
            lambda: all(len(d.handled) + written(t, "-dlt") >= sent for t, d in entered), 90
        ):
            raise TimeoutError("a contender did not finish its records after the outage")
        return [
            {
                "dead": written(topic, "-dlt"),
                "retries": written(topic, "retry"),
                "calls": dependency.refused,
                "resume": max(t for n, t in dependency.handled.items() if n <= before) - switched,
            }
            for topic, dependency in entered
        ]


def _spread(runs: Sequence[Figures], key: str) -> str:
    """With the range, since much depends on where in a breaker's cycle the outage ends."""
    values = [round(run[key], 1) for run in runs]
    return f"{median(values):g} ({min(values):g} to {max(values):g})"


def outage(bench: Bench) -> Iterator[Line]:
    rounds = []
    for seconds in (8,) if bench.quick else OUTAGES:
        rounds.append(_round(bench, seconds))
        print(f"  {seconds} s: {dict(zip(NAMES, rounds[-1], strict=True))}", file=sys.stderr)
    by_name = dict(zip(NAMES, zip(*rounds, strict=True), strict=True))
    guard, *peers = map(medians, by_name.values())
    for key, work in {
        "dead": "good records in the DLT",
        "retries": "retry writes",
        "calls": "calls to the dead dependency",
        "resume": "seconds to resume",
    }.items():
        own = guard[key]
        better = [name for name, peer in zip(PEERS, peers, strict=True) if peer[key] <= own]
        yield Line(
            f"Outage: {work}",
            "; ".join(f"{name} {_spread(runs, key)}" for name, runs in by_name.items()),
            f"below {len(peers) - len(better)} of {len(peers)}",
            "0" if key == "dead" else "below all",
            own == 0 if key == "dead" else not better,
        )
