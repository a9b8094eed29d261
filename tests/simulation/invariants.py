"""What must be true at the end of a schedule. Each allowance is a bound that docs/cost-model.md states."""

import math
from collections import defaultdict
from dataclasses import dataclass

from airflow_dex.sandbox.warehouses.replay import Work, replay

TOLERANCE = 0.25
"""Seconds a window: the gate times a statement from outside, a round trip wider than the server does."""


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
    queries = [q for w in schedule.workers if w.server for q in w.server.queries if q.warehouse == name]
    # A statement that the server ends late, or that a dead worker's batch goes on with.
    overran = sum(max(0, q.end - q.start - q.timeout) for q in queries if q.used)
    delayed, frozen = (sum(getattr(w, key) for w in schedule.workers) for key in ("delayed", "frozen"))
    timing_error = TOLERANCE * (1 + len(entries)) + delayed
    hits, suspends = schedule.unused_requests(name), schedule.suspends[name]
    scale_outs = sum(q.used for q in queries) if extra and clusters > cycles else 0

    corrected = {entry["window_id"] for entry in entries if entry["code"] == "late_settlement"}
    presumed = [e for e in entries if e["kind"] == "expiry" and e["window_id"] not in corrected]
    schedule.seen.update(expired=len(presumed), corrected=len(corrected))
    in_full = sum(max(60, e["reserved_seconds"] + tail) + max(0, 60 - tail) for e in presumed)

    check = (timing.suspend_check + timing.resume) * cycles + timing.count_lag * len(entries) * bool(
        schedule.visitors
    )
    lingering = min(scale_outs, clusters) * timing.scale_in
    # A cycle that ends early gives its tail back to one budget, and the next may be charged to another.
    minimums = max(60, tail) * (suspends + hits)
    # A delay that outlasts AUTO_SUSPEND brings a resume that nobody expected.
    surprises = 60 * math.ceil((delayed + frozen) / tail) if tail < 60 and delayed + frozen > tail / 2 else 0
    return Allowance(
        unseen=(timing_error + check + overran + frozen) * (1 + extra * bool(scale_outs)) + lingering + 60 * suspends + surprises,
        unproved=(timing_error + in_full + timing.resume * len(queries) + (hits + suspends) * max(60, tail)
                  + frozen * (reading("query_status") == "empty")) * (1 + extra * bool(scale_outs)) + lingering,
        unheld=(delayed + check + overran + frozen + minimums + surprises + 30 * cycles * bool(schedule.visitors)) * (1 + extra) + lingering * (1 + extra),
    )  # fmt: skip


def problems(schedule, entries):
    yield from _ledger_and_budgets(schedule, entries)
    yield from _own_budgets(schedule)
    if left := schedule.ledger.open_windows():
        yield f"left behind: {left}"


def _ledger_and_budgets(schedule, entries):
    now, spent, beyond = schedule.world.now, defaultdict(float), defaultdict(float)
    for entry in entries:
        spent["day", ""] += entry["billed_seconds"]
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
        spent["day", "meter"] += least
        for budget, unit in (("day", 1), ("finance", 1), ("run", warehouse.settings.rate / 3600)):
            beyond[budget] += allowed.unheld * unit
    for (budget, which), amount in spent.items():
        if amount > schedule.limits[budget] + beyond[budget] + 1e-6:
            yield f"overspent: {budget} {which} is {amount}, over {schedule.limits[budget]} + {beyond[budget]}"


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
    for worker in (worker for worker in schedule.workers if worker.server):
        queries, name = worker.server.queries, worker.work.task_id
        ran = sum(q.end - q.start for q in queries if q.used)
        if not (worker.dead or worker.frozen):
            # The watchdog cancels a second after the timeout. Under the user's own, the server is waited for.
            late = max(1.2, account.late if account.inherited_timeout else 0)
            if ran > worker.budget + TOLERANCE + late + worker.delayed:
                yield f"overspent: {name} ran {ran} of {worker.budget}"
        unproved = worker.delayed + (worker.frozen if account.readings["query_status"] == "empty" else 0)
        stopped = (
            worker.refusal
            and worker.refusal.budget == "task"
            and worker.refusal.code != "estimate_over_budget"
        )
        if stopped and ran + unproved < worker.budget * 0.99 - 3.5:
            yield f"wrongly stopped: {name} had run {ran} of {worker.budget}: {worker.refusal}"
        if any(q.timeout > (account.inherited_timeout or q.timeout) for q in queries):
            yield f"overruled: {name} ran under a timeout above the account's"
