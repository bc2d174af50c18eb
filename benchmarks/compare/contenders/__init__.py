"""Each module is one contender's process. All of them run the same handlers, which are here."""

import asyncio
import cProfile
import json
import os
import sys
import time
from typing import Any, NoReturn

from pydantic import BaseModel


class Order(BaseModel):
    id: int
    customer: str
    amount: float
    currency: str


def report(**figures: float) -> NoReturn:
    """Ends the process at once, since shutting down is no part of any figure."""
    print(f"RESULT {json.dumps(figures)}", flush=True)
    os._exit(0)


class Work:
    """The clock starts after a tenth of the records, which leaves out startup and the join."""

    def __init__(self) -> None:
        self.spec: dict[str, Any] = json.loads(sys.argv[1])
        self._count, self._last = 0, self.spec.get("records", 0)
        self._first = self._last // 10
        self._delays: list[float] = []
        self._profile = cProfile.Profile() if self.spec.get("profile") else None

    async def empty(self, value: bytes) -> None:
        self._count += 1
        if self._count == self._first or self._count == self._last:
            self._mark()

    async def model(self, order: Order) -> None:
        self._count += 1
        if self._count == self._first or self._count == self._last:
            self._mark()

    async def slow(self, value: bytes) -> None:
        await asyncio.sleep(0.01)
        await self.empty(value)

    async def latency(self, value: bytes) -> None:
        if value == b"hello":
            print("READY", flush=True)
        else:
            self._delays.append(time.time() - float(value))
            await self.empty(value)

    def _mark(self) -> None:
        if self._count == self._first:
            self._started = time.perf_counter(), time.process_time()
            if self._profile:
                self._profile.enable()
            return
        seconds = time.perf_counter() - self._started[0]
        cpu = time.process_time() - self._started[1]
        if self._profile:
            self._profile.dump_stats(self.spec["profile"])
        records, delays = self._last - self._first, sorted(self._delays[self._first :]) or [0]
        report(
            rate=records / seconds,
            cpu_us=1e6 * cpu / records,
            p99_ms=1000 * delays[len(delays) * 99 // 100],
        )
