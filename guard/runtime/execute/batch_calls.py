"""Calls a batch, and settles each of its records as a call of that one would be settled."""

from collections.abc import Mapping
from functools import partial

from guard.api.errors import Skip, Throttled
from guard.api.failure import Failure
from guard.api.options import Batch
from guard.handling.batches import BatchCall, Untried
from guard.handling.blocks import CALL
from guard.policy.batching.batches import Batches
from guard.policy.partitions.records import Job
from guard.policy.retry.verdict import IDLE
from guard.runtime.consume.fetched import records_of
from guard.runtime.execute.outcomes import Ended, Outcomes, timed_out
from guard.runtime.execute.worker import Worker
from guard.runtime.routing.route import Route

Results = Mapping[int, BaseException]
"""By index in the batch. The others have succeeded."""


class BatchCalls:
    def __init__(self, outcomes: Outcomes) -> None:
        home = outcomes.home
        self._batches = Batches(home.scheduler, home.state)
        self._bisect = self._batches.bisect
        self._scheduler = home.scheduler
        self._state = home.state
        self._outcomes = outcomes
        self._clock = home.clock

    async def run(self, worker: Worker, first: Job, route: Route, options: Batch) -> None:
        batch = self._batches.gather(first, options, self._clock.now())
        if self._batches.put_off(batch, self._clock.now()):
            return self._scheduler.touch(self._state.circuit)
        jobs, stamp = batch.jobs, first.stamp
        call = BatchCall(records_of(jobs), lambda: [job.attempt for job in jobs])
        worker.job, worker.batch, worker.started = first, jobs, self._clock.now()
        CALL.set(first)
        error: BaseException | None = None
        try:
            attempt = partial(route.call_batch, call)
            await (route.gate(attempt) if route.gate else attempt())
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as raised:
            error = raised
        worker.job, worker.batch = None, ()
        ended, now = Ended(worker.started, stamp, worker.end_visits()), self._clock.now()
        self._state.accumulator.rouse(route.topic)
        route.counts.batch_called(call.size, now - ended.started)
        cancelled = worker.cancelled_at is not None
        worker.forget_cancellations()

        if ended.visits and ended.visits.parked:
            error, cancelled = ended.visits.parked[0], False
        if error is not None or cancelled:
            cause = timed_out(route.handler.timeout, error) if cancelled or not error else error
            self._failed_as_a_whole(jobs, call, route, ended, cause, cancelled)
        else:
            results: Results = call.left_out | call.named
            if worked := len(jobs) - len(results):
                self._bisect.succeeded(first, worked, now)
                elsewhere = ended.visits.elsewhere if ended.visits else 0
                self._state.limit.took(now - ended.started - elsewhere)
            if worked and call.named:
                self._net(next(iter(call.named.values())), ended)
            if ended.visits:
                ended.visits.count_records(worked)
            if not results and self._batches.all_succeeded(batch):
                route.counts.succeeded[1] += len(jobs)
                self._outcomes.observe(jobs, ended, "succeeded", None)
            else:
                self._settle(jobs, call, results, route, ended, bool(worked))
        return self._batches.end_call(batch)

    def _failed_as_a_whole(
        self,
        all_jobs: list[Job],
        call: BatchCall,
        route: Route,
        ended: Ended,
        error: BaseException,
        cancelled: bool,
    ) -> None:
        outcomes, now = self._outcomes, self._clock.now()
        indexes = [index for index in range(len(all_jobs)) if index not in call.left_out]
        jobs = [all_jobs[index] for index in indexes]
        outcome = route.handler.classify(error, self._clock.wall())
        kind = outcome.kind if isinstance(outcome, Failure) and outcome.may_be_outage else None
        door, visit = outcomes.place_of(error, ended)
        parked = ended.visits and ended.visits.parked
        each: BaseException = Untried()
        expected = False
        if not jobs or (cancelled and any(job.log.revoked for job in all_jobs)):
            outcomes.observe(jobs, ended, "cancelled", error.__cause__)
        elif parked and (len(jobs) == 1 or parked[2] is None):
            each = error  # For a scope, halving finds the records that need it.
        elif len(jobs) == 1:
            each = error
            if not isinstance(outcome, Throttled):
                expected = self._bisect.found(jobs[0], kind is not None)
        elif isinstance(outcome, Throttled) and not parked:
            outcomes.observe(jobs, ended, "throttled" if visit.key is None else "halved", error)
            door.log.throttled(outcome.after, now, visit.key)
            self._scheduler.throttle(visit, outcome.after, now)
            if visit.key is None:
                self._bisect.throttled(jobs, door.state.circuit)
            else:
                self._bisect.failed(jobs, door.state.circuit, None)
        else:
            # A `Skip` too: it may have been raised for one record, before the others were handled.
            outcomes.observe(jobs, ended, "halved", error)
            self._bisect.failed(jobs, door.state.circuit, None if parked or visit.key else kind)
            if isinstance(outcome, Failure) and not parked:
                self._net(error, ended)
                route.counts.failed(outcome)
                outcomes.log.halved(jobs, outcome)
                if kind:
                    door.state.call_failed()
                    door.state.circuit.failed_at = now
        self._settle(
            all_jobs, call, call.left_out | dict.fromkeys(indexes, each), route, ended, expected
        )

    def _net(self, error: BaseException, ended: Ended) -> None:
        """For long enough that the next halves can end."""
        circuit, now = self._outcomes.place_of(error, ended)[0].state.circuit, self._clock.now()
        circuit.net(IDLE + 2 * (now - ended.started), now)
        self._scheduler.touch(circuit)

    def _settle(
        self,
        jobs: list[Job],
        call: BatchCall,
        results: Results,
        route: Route,
        ended: Ended,
        expected: bool,
    ) -> None:
        """A record's outcome counts only if no earlier one of its key may run again."""
        scheduler, now = self._scheduler, self._clock.now()
        again: list[Job] = []
        unsettled: set[object] = set()
        named: set[object] = set()
        """Lines in which the handler has named a record. It names the later ones to hold them."""
        for index, job in enumerate(jobs):
            error, partition = results.get(index), job.lane.partition
            name = partition.line_name(job)
            line = job if name is None else (partition, name)
            if error is None:
                route.counts.succeeded[job.attempt] += 1
                self._outcomes.observe([job], ended, "succeeded", None)
                job.stamp = ended.stamp
                scheduler.succeeded(job, ended.started, now, early=line in unsettled)
                continue
            undecodable = index in call.left_out
            final = isinstance(error, Skip) or (undecodable and route.handler.is_final(error))
            if isinstance(error, Untried) or (not final and (line in unsettled or line in named)):
                again.append(job)
                unsettled.add(line)
                if len(results) < len(jobs):
                    # It says nothing of a dependency that has served the others, and those of its
                    # key that have succeeded early wait behind it.
                    job.history().known |= not isinstance(error, Untried)
                    partition.line_up(job)
                continue
            own = ended._replace(visits=None) if undecodable else ended
            self._outcomes.did_not_succeed(job, error, own, expected=expected)
            if job.offset in job.log.unfinished and not undecodable:
                named.add(line)
            if job.offset in job.log.unfinished and not route.handler.is_final(error):
                unsettled.add(line)
                if job.wait is None:
                    partition.line_up(job)
        scheduler.interrupted(again, now)
