"""What must be true at the end of a schedule. Each allowance is a bound that docs/explanation/limits.md states."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, pairwise

from airflow_dex.core.billing.spans import clip, length, union
from airflow_dex.core.billing.warehouse import SCALE_IN
from airflow_dex.core.billing.windows import LEASE
from airflow_dex.sandbox.warehouses.replay import Work, replay
from tests.simulation.tasks import ApiTask, DeferredTask, GraphTask

TOLERANCE = 0.25
"""Seconds a window: the gate times a statement from outside, a round trip wider than the server does."""

POLL = 5.5
"""How late the end of a SQL API request can be seen."""

HANG = 1800


@dataclass
class Allowance:
    """Seconds on one warehouse."""

    unseen: float
    """What the meter may have that the ledger has not."""
    unproved: float
    """What the ledger may have that the meter has not."""
    unheld: float
    """What may be spent beyond a budget."""


def allowance(schedule, name, entries):
    account, timing = schedule.account, schedule.account.timing
    warehouse, reading = account.warehouses[name], account.readings.get
    tail, extra = warehouse.settings.auto_suspend, warehouse.settings.max_cluster_count - 1
    cycles = sum(event == "RESUME_WAREHOUSE" for _, event, _ in warehouse.events(schedule.world.now))
    clusters = len(warehouse.billed_spans(schedule.world.now))
    queries = [q for task in schedule.tasks for q in task.queries if q.warehouse == name]
    # A statement that the server ends late, or that a dead worker's batch goes on with.
    overran = sum(max(0, q.end - q.start - q.timeout) for q in queries if q.used)
    delayed, frozen = (sum(getattr(w, key) for w in schedule.workers) for key in ("delayed", "frozen"))
    # A statement that the network holds up starts late, and is charged for that unless Snowflake's record is read.
    held_up = _lost(schedule.workers, "statement")
    delayed += sum(worker.clock.error for worker in schedule.workers if worker.clock.error > 0.25)
    timing_error = TOLERANCE * (1 + len(entries)) + delayed
    hits, suspends = schedule.unused_requests(name), schedule.suspends[name]
    scale_outs = sum(q.used for q in queries) if extra and clusters > cycles else 0

    corrected = {entry["window_id"] for entry in entries if entry["code"] == "late_settlement"}
    expired = [e for e in entries if e["kind"] == "expiry" and e["window_id"] not in corrected]
    schedule.seen.update(expired=len(expired), corrected=len(corrected))
    in_full = sum(max(60, e["reserved_seconds"] + tail) + max(0, 60 - tail) for e in expired)

    here = [task for task in schedule.tasks if any(q.warehouse == name for q in task.queries)]
    # What nobody watched counts as busy, unless Snowflake's record of the query says when it ended.
    blind = [
        task
        for task in here
        if isinstance(task, GraphTask)
        or reading("query_status") == "empty"
        or any(w.missed_a_record and _lost([w], "status", "login") for w in task.workers)
    ]
    unwatched = sum(task.unwatched + sum(w.frozen for w in task.workers) for task in blind)
    unwatched += POLL * sum(isinstance(task, ApiTask) for task in blind)
    # A dead worker is charged five minutes from its last renewal, and not from its death.
    unrenewed = sum(max(0, t.worker.died_at - t.worker.renewed_at) for t in here if t.worker.dead)
    # A lease that nobody renews runs on: for five minutes, to its deadline, or for as long as the ledger is away.
    unleased = (
        unwatched
        + sum(task.unwatched for task in here)
        + sum(e["billed_seconds"] for e in expired if _was_leased(schedule, e))
    )
    unleased += schedule.planned_outage * bool(here)
    # So does one whose renewal or cancel does not get through. A cancel may need a new login first.
    unleased += sum(_lost(task.workers, "ledger", "cancel", "login") for task in here)

    tails = len(union((q.start, q.end + tail) for q in queries if q.used))
    check = timing.suspend_check * max(cycles, tails) + timing.resume * cycles
    check += timing.count_lag * len(entries) * bool(schedule.visitors)
    lingering = min(scale_outs, clusters) * timing.scale_in
    # A cycle that ends early gives its tail back to one budget, and the next may be charged to another.
    minimums = max(60, tail) * (suspends + hits)
    # A delay that outlasts AUTO_SUSPEND brings a resume that nobody expected.
    paused = delayed + frozen + held_up
    surprises = 60 * math.ceil(paused / tail) if tail < 60 and paused > tail / 2 else 0
    # Where a held-up statement has no record, other people's resumes meanwhile cannot be told from its own.
    theirs = surprises if held_up and schedule.visitors else 0
    # An expired window is charged the minimum of each resume in its time.
    minimums += max(0, 60 - tail) * cycles * bool(expired)
    # What was charged until a midnight stands, though the worker turns out to have been frozen.
    unwatched += frozen * any(entry["code"] == "midnight" for entry in entries)
    # Without Snowflake's record, a SQL API request counts until a poll has got through.
    unwatched += sum(
        _lost(task.workers, "status", "login", "account") for task in here if isinstance(task, ApiTask)
    )
    # A statement that is stopped during a resume cannot be told from one that had a short cycle of its own.
    in_resumes = sum(q.used and not q.ok and q.end - q.start < timing.resume for q in queries) * (
        tail < timing.resume
    )
    return Allowance(
        unseen=(timing_error + check + overran + frozen + unrenewed) * (1 + extra * bool(scale_outs)) + lingering + 60 * suspends + surprises,
        unproved=(timing_error + held_up + theirs + in_full + timing.resume * len(queries) + (hits + suspends + in_resumes) * max(60, tail)
                  + unwatched) * (1 + extra * bool(scale_outs)) + lingering,
        unheld=(delayed + held_up + check + overran + frozen + unleased + minimums + surprises + 30 * cycles * bool(schedule.visitors)) * (1 + extra) + lingering * (1 + extra),
    )  # fmt: skip


def _was_leased(schedule, entry):
    """With a short tail, containers and graphs are prepaid."""
    task = next(
        t
        for t in schedule.tasks
        if (t.key.task_id, t.key.try_number) == (entry["task_id"], entry["try_number"])
    )
    return not (
        task.is_delegated and schedule.account.warehouses[entry["warehouse"]].settings.auto_suspend < 60
    )


def problems(schedule, entries):
    yield from _ledger_and_budgets(schedule, entries)
    yield from _own_budgets(schedule)
    yield from _shared_budgets(schedule, entries)
    yield from _leases(schedule)
    yield from _hangs(schedule)
    if left := schedule.ledger.open_windows():
        yield f"left behind: {left}"


def _ledger_and_budgets(schedule, entries):
    now, spent, beyond = schedule.world.now, defaultdict(float), defaultdict(float)
    for entry in entries:
        spent["day", entry["opened_at"] // 86400] += entry["billed_seconds"]
        spent["common", entry["opened_at"] // 86400] += entry["billed_seconds"] * (
            entry["dag_id"] != "finance"
        )
        spent["finance", ""] += entry["billed_seconds"] * (entry["dag_id"] == "finance")
        spent["run", entry["dag_id"] + entry["run_id"]] += entry["credits"]
    for name, warehouse in schedule.account.warehouses.items():
        there = [entry for entry in entries if entry["warehouse"] == name and entry["kind"] != "refusal"]
        allowed, billed = allowance(schedule, name, there), sum(entry["billed_seconds"] for entry in there)
        least = most = warehouse.billed_seconds(now)
        if schedule.visitors:  # We owe at least what we added to their bill, and at most ours without them.
            least -= _alone(schedule, name, theirs=True)
            most = _alone(schedule, name, theirs=False) + 30 * len(there)
        if billed < least - allowed.unseen:
            yield f"lost: {name} was billed {billed} and metered {least}, {allowed}"
        if billed > most + allowed.unproved:
            yield f"doubled: {name} was billed {billed} and metered {most}, {allowed}"
        spent["day", "meter"] += least / (1 + (now // 86400 > schedule.began // 86400))
        for budget, unit in (
            ("day", 1),
            ("common", 1),
            ("finance", 1),
            ("run", warehouse.settings.rate / 3600),
        ):
            beyond[budget] += allowed.unheld * unit
    limits = schedule.limits | {"common": schedule.limits["day"] - schedule.set_aside}
    for (budget, which), amount in spent.items():
        if amount > limits[budget] + beyond[budget] + 1e-6:
            yield f"overspent: {budget} {which} is {amount}, over {limits[budget]} + {beyond[budget]}"


def _alone(schedule, name, theirs):
    """What the visitors' queries, or ours, would have been billed without the others."""
    account = schedule.account
    settings = account.warehouses[name].settings
    work = [
        Work(q.start, q.end, settings)
        for q in account.queries
        if q.used and q.warehouse == name and (q.session is schedule.visitors) == theirs
    ]
    return replay(name, work, account.timing).billed_seconds(schedule.world.now) if work else 0


def _own_budgets(schedule):
    account = schedule.account
    for task in (task for task in schedule.tasks if not isinstance(task, GraphTask)):
        name, workers = task.key.task_id, task.workers
        delayed, frozen = (sum(getattr(worker, key) for worker in workers) for key in ("delayed", "frozen"))
        # The watchdog cancels a second after the timeout. Under the user's own, the server is waited for.
        late = max(1.2, account.late if account.inherited_timeout else 0) + 5.1 * isinstance(
            task, DeferredTask
        )
        # Without a cancel, a single statement is ended by the server. The watchdog also waits for a resent one.
        late += _lost(workers, "cancel", "login") + min(account.late, _lost(workers, "statement"))
        for holder in task.holders:
            ran, refusal = length(union((q.start, q.end) for q in holder.queries if q.used)), holder.refusal
            is_watched = not (frozen or any(worker.dead for worker in workers))
            if is_watched and ran > task.budget + TOLERANCE + late + delayed:
                yield f"overspent: {name} ran {ran} of {task.budget}"
            stopped = refusal and refusal.budget == "task" and refusal.code != "estimate_over_budget"
            if stopped and ran + delayed < task.budget * 0.99 - 3.5:
                yield f"wrongly stopped: {name} had run {ran} of {task.budget}: {refusal}"
        if any(q.timeout > (account.inherited_timeout or q.timeout) for q in task.queries):
            yield f"overruled: {name} ran under a timeout above the account's"


def _leases(schedule):
    """Whatever Snowflake does, a worker that is awake asks to renew a lease well before it ends."""
    for task in (task for task in schedule.tasks if not task.is_delegated):
        for worker in (worker for worker in task.workers if not worker.frozen):
            for (since, window), (until, _) in chain.from_iterable(map(pairwise, worker.asked.values())):
                there = [q for q in task.queries if q.used and q.warehouse == window.warehouse]
                busy = union(
                    (q.start, q.end) for q in there if q.session.id in window.sessions or not window.sessions
                )
                if (gap := length(clip(busy, since, until))) > LEASE / 2:
                    yield f"unrenewed: {task.key.task_id} ran for {gap} s on {window.warehouse} without asking"


def _shared_budgets(schedule, entries):
    """Work is not ended for good at a shared budget that could have paid for the rest of it, and a new cycle."""
    names = {"budget.session_ceiling": "day", "budget.run_ceiling": "run", "budgets.finance": "finance"}
    for task in (task for task in schedule.tasks if not task.is_delegated and task.key.dag_id != "last"):
        if not (budget := task.refusal and names.get(task.refusal.budget)):
            continue
        scope = {"day": (), "finance": ("dag_id",), "run": ("dag_id", "run_id")}[budget]
        ours = [e for e in entries if all(e[key] == getattr(task.key, key) for key in scope)]
        charged = sum(max(0, e["credits" if budget == "run" else "billed_seconds"]) for e in ours)
        of_finance, to_come = sum(max(0, e["billed_seconds"]) for e in ours if e["dag_id"] == "finance"), 0
        needs = sum(map(float, re.findall(r"b = ([\d.]+)", str(task.script)))) or 1
        used = {task.warehouse, *re.findall(r"use warehouse (\w+)", str(task.script))}
        for settings in (schedule.account.warehouses[name].settings for name in used):
            seconds = needs + max(60, settings.auto_suspend) + 5
            seconds += max(seconds, needs + SCALE_IN["STANDARD"]) * (settings.max_cluster_count - 1)
            to_come += seconds * (settings.rate / 3600 if budget == "run" else 1)
        charged, is_kept_for_it = charged + to_come, False
        if budget == "day" and task.key.dag_id == "finance":
            is_kept_for_it = of_finance + to_come < schedule.set_aside
        elif budget == "day":
            charged += max(0, schedule.set_aside - _least_charged(ours, task))
        if (
            charged < schedule.limits[budget] or is_kept_for_it
        ) and task.refusal.code != "estimate_over_budget":
            yield f"wrongly stopped: {task.key.task_id} would have taken {budget} to {charged}: {task.refusal}"


def _least_charged(entries, task):
    """What the set-aside's work had surely been charged, in that day, when a task was refused."""
    of_finance = [e for e in entries if e["dag_id"] == "finance" and e["recorded_at"] < task.began]
    return sum(e["billed_seconds"] for e in of_finance if e["opened_at"] // 86400 == task.ended // 86400)


def _hangs(schedule):
    """Besides its own statements and pauses, a task takes minutes at worst. A silent call takes hours."""
    for task in (task for task in schedule.tasks if not task.worker.dead):
        own = sum(q.end - q.start for q in task.queries) + sum(
            s for s in task.script if not isinstance(s, str)
        )
        own += task.unwatched + _lost(task.workers, "statement")
        if task.ended is None or task.ended - task.began > own + HANG:
            yield f"hung: {task.key.task_id} began at {task.began} and ended at {task.ended}"


def _lost(workers, *calls):
    return sum(worker.lost[call] for worker in workers for call in calls)
