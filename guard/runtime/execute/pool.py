"""Long-lived tasks that take jobs from the scheduler and call their handlers.

A record that succeeds makes no task and no timer. Timeouts are deadlines that `sweep` enforces.
Each call finds the `contextvars` as they were when the guard started: a worker keeps its context
only for as long as no call has changed it.
"""

import asyncio
import math
from collections.abc import Mapping
from contextvars import Context, copy_context

from guard.handling.blocks import CALL
from guard.handling.threads import CALLER, Renewal
from guard.metrics.catalogue import DURATION
from guard.policy.partitions.records import Job, Lane
from guard.runtime.clock import Wakeup, complete, new_future
from guard.runtime.consume.fetched import Fetched
from guard.runtime.execute.batch_calls import BatchCalls
from guard.runtime.execute.blocks import Door
from guard.runtime.execute.outcomes import Ended, Outcomes
from guard.runtime.execute.worker import Worker
from guard.runtime.routing.route import Route
from guard.runtime.supervisor import Supervisor
from guard.runtime.world import World

SLICE = 0.004
"""Handlers that never suspend let the event loop run this often, or heartbeats would starve."""


class Pool:
    def __init__(
        self,
        outcomes: Outcomes,
        doors: Mapping[str, Door],
        routes: Mapping[str, Route],
        world: World,
        supervisor: Supervisor,
    ) -> None:
        self.shortest_timeout = math.inf
        self._outcomes = outcomes
        self._batch_calls = BatchCalls(outcomes)
        self._scheduler = outcomes.home.scheduler
        self._state = outcomes.home.state
        self._doors = doors
        self._routes = routes
        self._clock = world.clock
        self._observer = world.observer
        self._supervisor = supervisor
        self._pace = outcomes.home.pace
        self._pacing = False
        self._context = copy_context()
        self._all: list[Worker] = []
        self._left_behind: list[Worker] = []
        self._renewal = Renewal()
        self._idle: list[asyncio.Future[None]] = []
        self._waking = False
        self._yield_at = 0.0
        self._at_work = Wakeup(world.clock)

    def wake(self) -> None:
        """Wakes one worker. If it finds work, it wakes the next."""
        if self._waking or self._supervisor.closing:
            return
        if self._idle:
            self._waking = True
            complete(self._idle.pop())
        elif len(self._all) < self._state.limits.concurrency:
            self._waking = True
            shared = self._left_behind, self._at_work, self._renewal
            worker = Worker(
                self._clock, self._supervisor, *shared, self._doors, self._outcomes.home
            )
            worker.task = self._context.run(self._supervisor.keep, self._work(worker))
            worker.task.add_done_callback(lambda _: worker.close())
            self._all.append(worker)

    async def keep_sweeping(self) -> None:
        self._context = copy_context()  # Now with what the lifespan has set.
        while True:
            self._at_work.is_set = False
            now = self._clock.now()
            soonest = self.sweep(now)
            if len(self._idle) + sum(each.has_no_deadline for each in self._all) == len(self._all):
                await self._at_work.wait()
            else:
                await self._clock.wait(new_future(), soonest)

    def sweep(self, now: float) -> float:
        """Cancels the calls that have run out of time, and returns when to look again."""
        soonest = now + self.shortest_timeout
        for worker in self._all:
            if worker.job:
                soonest = min(soonest, worker.sweep(now, self._route(worker.job).handler.timeout))
        return soonest

    @property
    def overdue(self) -> int:
        return sum(worker.overdue for worker in self._all)

    def job_of(self, task: object) -> Job | None:
        return next((worker.job for worker in self._all if worker.task is task), None)

    def lanes_in_calls(self) -> set[Lane]:
        return {job.lane for worker in self._all for job in worker.jobs()}

    def call_starts(self) -> dict[Job, float]:
        return {job: worker.started for worker in self._all for job in worker.jobs()}

    def late_calls(self, now: float) -> list[tuple[Job, object]]:
        """The record and the mark of each call that `Worker.late_call` finds, oldest first."""
        return [
            (job, call)
            for worker in sorted(self._all, key=lambda each: each.started)
            if (job := worker.job)
            and (call := worker.late_call(now, self._route(job).handler.timeout))
        ]

    def busy_with_revoked(self) -> bool:
        return any(worker.delays_revocation for worker in self._all)

    def cancel_revoked(self, now: float) -> None:
        for worker in self._all:
            if worker.delays_revocation:
                worker.give_up(now)

    async def _work(self, worker: Worker) -> None:
        CALLER.set(worker)
        clean = copy_context()
        while not self._supervisor.closing:
            self._waking = False
            self._at_work.set()
            self._yield_at = self._clock.now() + SLICE
            while await worker.run(context := clean.copy(), self._run_jobs(worker, context, clean)):
                pass
            if self._supervisor.closing:
                return
            self._idle.append(sleeper := new_future())
            try:
                await self._clock.wait(sleeper)
            except asyncio.CancelledError:  # A handler has kept this task, and cancels it late.
                worker.forget_cancellations()
                if sleeper in self._idle:
                    self._idle.remove(sleeper)

    async def _run_jobs(self, worker: Worker, context: Context, clean: Context) -> bool:
        """True if it has stopped only because a call has changed the context.

        Every record passes through here, so it makes as few calls as it can.
        """
        state, quickest, follows = self._state, DURATION.buckets[0], bool(self._doors)
        dispatch, queue, circuit = state.dispatch, state.dispatch.queue, state.circuit
        routes, clock, observer = self._routes, self._clock.now, self._observer
        now, pace, job = clock(), self._pace, None
        while True:
            if job is None:
                if pace.rate:
                    job, now = await self._take_paced(worker), clock()
                else:
                    job = dispatch.take(now)
                if job is None:
                    return False
                if queue and not self._waking:
                    self.wake()
                route = routes[job.lane.partition.topic]
                counts, fetched = route.counts, type(job) is Fetched
            if route.batch:
                await self._batch_calls.run(worker, job, route, route.batch)
                now, succeeded = clock(), False
            else:
                worker.job, worker.started = job, now
                call = route.call
                error: BaseException | None = None
                token = CALL.set(job) if follows else None
                try:
                    await call(job if fetched else job.record, job.attempt)  # type: ignore[arg-type]
                except (KeyboardInterrupt, GeneratorExit):
                    raise
                except BaseException as raised:
                    error = raised
                worker.job = visits = None
                now = clock()
                counts.seconds += (elapsed := now - worker.started)
                succeeded = error is None and worker.cancelled_at is None
                if token:
                    CALL.reset(token)
                    if worker.visits and (visits := worker.end_visits()) and visits.parked:
                        succeeded = False
                if succeeded and elapsed <= quickest and job.past is None:
                    counts.quick += 1
                else:
                    counts.called(elapsed, job.attempt if succeeded else None)
                    if succeeded:
                        state.limit.took(elapsed - visits.elsewhere if visits else elapsed)
                if not succeeded:
                    self._did_not_succeed(
                        worker, job, error, Ended(worker.started, job.stamp, visits)
                    )
                elif observer:
                    observer.called(job, worker.started, "succeeded", None)
            try:
                spoiled = context != clean
            except Exception:  # Comparing the values that a call has set.
                spoiled = True
            dispatch.ended_at = now
            if succeeded:
                if (state.steady and job.past is None and now <= self._yield_at) and not (
                    spoiled or pace.rate
                ):
                    circuit.successes += 1
                    job = dispatch.go_on(job)
                    continue
                lane = job.lane
                self._scheduler.succeeded(job, worker.started, now)
                dispatch.end_call(lane)
            elif self._supervisor.closing:
                return False
            if now > self._yield_at:
                # Handing over, where a sleep would do, keeps it to one slice for each pass of
                # the loop however many workers there are.
                self._yield_at = now + SLICE
                self._clock.soon(self.wake)
                return False
            if spoiled:
                return True
            job = None

    def _did_not_succeed(
        self, worker: Worker, job: Job, error: BaseException | None, call: Ended
    ) -> None:
        cancelled, lane = worker.cancelled_at is not None, job.lane
        worker.forget_cancellations()
        self._outcomes.did_not_succeed(job, error, call, cancelled)
        self._state.dispatch.end_call(lane, first=bool(lane.ready) and lane.ready[0] is job)

    async def _take_paced(self, worker: Worker) -> Job | None:
        """One worker waits for the rate, with no record in hand: a pause must still stop it."""
        dispatch = self._state.dispatch
        if self._pacing or not dispatch.has_work:
            return None
        self._pacing = True
        try:
            return await self._pace.when_permitted(lambda: dispatch.take(self._clock.now()))
        except asyncio.CancelledError:  # As in `_work`.
            worker.forget_cancellations()
            asyncio.get_running_loop().call_soon(self.wake)
            return None
        finally:
            self._pacing = False

    def _route(self, job: Job) -> Route:
        return self._routes[job.lane.partition.topic]
