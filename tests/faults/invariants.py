"""What holds after any fault."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import combinations

from tests.faults.limit_invariants import check_limits
from tests.faults.load import LONG, TRIGGERED

AT_MOST_ONCE = ("once", "long-once")
ONE_AT_A_TIME = ("counter", "long-alone")


def millis(instant):
    return round(instant.timestamp() * 1000)


class Evidence:
    """What the store says, beside what the handlers wrote, once a load has wound down."""

    def __init__(self, load):
        self.load = load
        self.runs = load.runs()
        self.calls = load.calls()
        self.count = (load.rig.client.get_job(load.key("counter")).state or {}).get("count", 0)
        self.calls_of = defaultdict(list)
        for call in self.calls:
            self.calls_of[call.run_id].append(call)
        self.skipped = 0
        self._counted = {(run.id, run.attempt) for run in self.runs if run.state == "succeeded"}

    def of(self, *names):
        return [run for run in self.runs if run.job in map(self.load.key, names)]

    @property
    def duplicates(self):
        """Calls beyond a run's first, those that recover a lost attempt included."""
        return len(self.calls) - len({call.run_id for call in self.calls})

    def check(self, may_repeat):
        self.every_instant_is_accounted_for()
        self.every_run_ran()
        self.limits_held()
        check_limits(self)
        self.state_lost_no_update()
        self.long_jobs_were_left_alone()
        if not may_repeat:
            twice = [calls for calls in self.calls_of.values() if len(calls) > 1]
            assert not twice, f"with no cause, runs ran twice: {twice[:2]}"

    def every_instant_is_accounted_for(self):
        load = self.load
        for name, (every, _, options) in TRIGGERED.items():
            recorded = Counter()
            for run in self.of(name):
                first, last = millis(run.scheduled_for), millis(run.until or run.scheduled_for)
                recorded.update(instants := range(first, last + 1, every))
                if run.state == "skipped":
                    self.skipped += len(instants)
                    assert self._policy_allows(run, name, options), f"skipped with no cause: {run}"
            # One that came during the call which added or removed the trigger may have fired.
            possible = range(load.origin, int(load.removed_at * 1000) + 1, every)
            due = {at for at in possible if load.defined_at < at / 1000 <= load.fired_until}
            assert not due - set(recorded), f"{name} has no record of {sorted(due - set(recorded))}"
            assert set(recorded) <= set(possible), f"{name} fired when nothing was due"
            assert set(recorded.values()) <= {1}, f"{name} has two records of one instant"
            ran = {(call.due, call.run_id) for call in self.calls if call.job == name}
            assert len(ran) == len(dict(ran)), f"{name} ran one instant under two ids"

    def _policy_allows(self, skipped, name, options):
        """Only when this instant or an earlier one had gone unrun for longer than the threshold."""
        threshold = timedelta(seconds=int(options.get("misfire_threshold", "60s")[:-1]))
        overdue = [
            run
            for run in self.of(name)
            if run.scheduled_for <= min(skipped.scheduled_for, skipped.finished_at - threshold)
            and (run.finished_at >= skipped.finished_at or run.id == skipped.detail)
        ]
        was_too_late = skipped.reason in ("misfire", "overlap")
        return overdue and was_too_late and options.get("misfire") != "fire_all"

    def every_run_ran(self):
        known = {run.id for run in self.runs}
        assert known >= set(self.load.enqueued), "an enqueued run has vanished"
        assert known >= {call.run_id for call in self.calls}, "a run that ran has no record"
        given_up = {run.id for run in self.of(*AT_MOST_ONCE, "crash") if run.state == "failed"}
        for run in self.runs:
            calls = self.calls_of[run.id]
            for call in calls:
                assert round(call.due * 1000) == millis(run.scheduled_for), f"wrong instant: {call}"
                assert call.began >= call.due, f"it ran early: {call}"
                assert call.recovering == (call.attempt > 1), f"wrongly marked: {call}"
            if run.state == "skipped":
                assert not calls, f"it ran, and is recorded as skipped: {run}"
            elif run.id in given_up:
                assert run.reason == "worker_lost" and self._may_be_lost(run), f"failed: {run}"
            else:
                assert run.state == "succeeded", f"it did not succeed: {run}"
                finished = {call.attempt for call in calls if call.ended and not call.was_stopped}
                assert run.attempt in finished or finished & self._late_successes(run), (
                    f"no handler finished it: {run} {calls}"
                )

    def _late_successes(self, run):
        attempts = self.load.rig.client.get_run(run.id).attempts
        return {each.attempt for each in attempts if each.succeeded_at}

    def _may_be_lost(self, run):
        attempts = self.load.rig.client.get_run(run.id).attempts
        return bool(attempts) and (
            self.load.reports_were_erased
            or {call.worker for call in self.calls_of[run.id]} <= self.load.harmed_workers != set()
        )

    def limits_held(self):
        for run in self.of(*AT_MOST_ONCE):
            calls = self.calls_of[run.id]
            assert len(calls) <= 1, f"a run with recover = false started twice: {calls}"
        for name in ONE_AT_A_TIME:
            for pair in combinations([call for call in self.calls if call.job == name], 2):
                is_apart = pair[0].last_seen <= pair[1].began
                assert is_apart or any(map(self.was_cut_off, pair)), f"{name} overlapped: {pair}"

    def was_cut_off(self, call):
        """The one stated case that no limit binds: an attempt that was lost with a live worker."""
        is_counted = (call.run_id, call.attempt) in self._counted
        return call.worker in self.load.cut_off_workers and not is_counted

    def state_lost_no_update(self):
        found = sorted(
            call.found
            for run in self.of("counter")
            for call in self.calls_of[run.id]
            if run.state == "succeeded" and call.attempt == run.attempt
        )
        assert found == list(range(len(found))), f"the counter's runs found {found}"
        assert self.count == len(found), f"{len(found)} runs counted to {self.count}"

    def long_jobs_were_left_alone(self):
        for run in self.of(*LONG):
            calls = self.calls_of[run.id]
            # Later attempts begin amid the fault, when a message may be delivered twice.
            assert [call.attempt for call in calls].count(1) == 1, f"started again: {calls}"
            for attempt in range(1, run.attempt + (run.state != "succeeded")):
                workers = {call.worker for call in calls if call.attempt == attempt}
                assert workers & self.load.harmed_workers or (attempt > 1 and not workers), (
                    f"a long job lost attempt {attempt}, and its worker was well: {calls}"
                )
