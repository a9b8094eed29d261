"""What one run was charged, and for what: statements + idle + tail + later corrections = total."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.spans import Span, length, union
from airflow_dex.core.figures import uses
from airflow_dex.core.figures.bill import Scope
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.figures.stretches import Share, stretches
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger import reading
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.records import LATE, REVIVED
from airflow_dex.core.ledger.schema import entries

PARTS = ("statements", "idle", "tail", "corrections")


class Correction(NamedTuple):
    """A correction that came after its task's XCom was written."""

    reason: str
    at: float
    spend: Spend


@dataclass
class Lane:
    """A warehouse's uptime, drawn as long as it was charged; or a task's statements there."""

    name: str
    statements: list[Span] = field(default_factory=list)
    idle: list[Span] = field(default_factory=list)
    tail: list[Span] = field(default_factory=list)
    added_later: list[Span] = field(default_factory=list)
    taken_back_later: list[Span] = field(default_factory=list)
    tasks: list[Lane] = field(default_factory=list)


@dataclass
class RunBill:
    statements: Spend = field(default_factory=Spend)
    idle: Spend = field(default_factory=Spend)
    tail: Spend = field(default_factory=Spend)
    """The tail, with the 60 s minimum and extra clusters."""
    corrections: Spend = field(default_factory=Spend)
    later: list[Correction] = field(default_factory=list)
    """The corrections by reason, each with the time of its latest."""
    paid_by_others: float = 0.0
    """Statement seconds in uptime that other work was charged for."""
    lanes: list[Lane] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)

    @property
    def total(self) -> Spend:
        return self.statements + self.idle + self.tail + self.corrections


def run_bill(
    database: Database,
    run: TaskKey,
    scope: Scope | None = None,
    map_index: int | None = None,
    *,
    of_run: Sequence[Use] | None = None,
) -> RunBill:
    """Return the bill of a whole run, or of some of its tasks. `of_run` are the run's windows, if already read."""
    found = uses.read(database, **run.run) if of_run is None else of_run
    every = [replace(use, task_id=use.shown_task) for use in found]
    bill = RunBill(
        uses=[
            use
            for use in every
            if (not scope or scope.has(run.dag_id, use.task_id)) and map_index in (None, use.map_index)
        ]
    )
    later = _later(database, run, bill)
    as_reported = {
        use.window_id: replace(
            use, seconds=use.seconds - change.seconds, credits=use.credits - change.credits
        )
        for use in bill.uses
        for change in [later[use.window_id]]
    }
    lanes: dict[str, Lane] = {}
    for stretch in stretches(as_reported.values(), _window):
        shares, whole = stretch.shares(), Share()
        for share in shares.values():
            whole.add(share)
        there = [as_reported[window] for window in shares]
        lane = lanes.setdefault(there[0].warehouse, Lane(there[0].warehouse))
        _add_stretch(bill, lane, there, whole, sum(later[window].seconds for window in shares))
    bill.lanes = [lane for lane in lanes.values() if lane.statements]
    for lane in bill.lanes:
        lane.tasks = _task_lanes([use for use in bill.uses if use.warehouse == lane.name])
    return bill


def fair_shares(database: Database, wanted: Sequence[Use]) -> dict[str, Spend]:
    """Return each window's share of all the work on its warehouse. Each day is shared out by itself, as in reports."""
    found, windows = dict[str, Spend](), {use.window_id for use in wanted}
    there = entries.c.warehouse.in_({use.warehouse for use in wanted})
    for day in {use.opened // DAY for use in wanted}:
        its = uses.read(database, day * DAY, (day + 1) * DAY, there)
        for stretch in stretches(its, lambda use: use.window_id if use.window_id in windows else ""):
            for window, share in stretch.shares().items():
                found[window] = found.get(window, Spend()) + share.busy + share.idle
    return {window: found.get(window, Spend()) for window in windows}


def by_task(of_run: Sequence[Use], shares: Mapping[str, Spend]) -> dict[str, Spend]:
    found: dict[str, Spend] = defaultdict(Spend)
    for task_id, window in {(use.shown_task, use.window_id) for use in of_run}:
        found[task_id] += shares[window]
    return found


def _window(use: Use) -> str:
    return use.window_id


def _later(database: Database, run: TaskKey, bill: RunBill) -> dict[str, Spend]:
    """Add the later corrections to the bill, and return them by window.

    A late settlement is the task's own charge, and a run's own suspend is in the XCom of the task that sent it.
    """
    windows = {use.window_id for use in bill.uses}
    by_window, by_reason = defaultdict[str, Spend](Spend), dict[str, Correction]()
    for entry in reading.find(database, **run.run, kind="correction"):
        is_own = entry["code"] in (LATE, REVIVED) or entry["detail"].get("in_xcom")
        if entry["window_id"] in windows and not is_own:
            spend, reason = Spend(entry["billed_seconds"], entry["credits"]), entry["code"]
            by_window[entry["window_id"]] += spend
            bill.corrections += spend
            so_far = by_reason.get(reason, Correction(reason, 0, Spend()))
            by_reason[reason] = Correction(reason, entry["recorded_at"], so_far.spend + spend)
    bill.later = list(by_reason.values())
    return by_window


def _add_stretch(bill: RunBill, lane: Lane, there: Sequence[Use], whole: Share, corrected: float) -> None:
    busy, rest = union(span for use in there for span in use.busy), whole.idle_seconds
    for (_, start), (end, _) in pairwise(busy):
        if (seconds := min(end - start, rest)) > 0:
            lane.idle.append((start, start + seconds))
            rest -= seconds
    idle = whole.idle * (1 - rest / whole.idle_seconds if whole.idle_seconds else 0)
    bill.statements += whole.busy
    bill.idle += idle
    bill.tail += whole.idle - idle
    bill.paid_by_others += max(0.0, length(busy) - whole.busy_seconds)
    if busy:
        end = busy[-1][1] + max(0.0, rest)
        lane.statements += busy
        lane.tail += union([(busy[-1][1], end)])
        lane.added_later += union([(end, end + corrected)])
        lane.taken_back_later += union([(max(busy[0][0], end + corrected), end)])


def _task_lanes(there: Sequence[Use]) -> list[Lane]:
    """Return a lane for each task or model, the longest first."""
    spans: dict[str, list[Span]] = defaultdict(list)
    for use in there:
        spans[use.model or use.task_id] += use.busy
    lanes = [Lane(task, merged) for task, its in spans.items() if (merged := union(its))]
    return sorted(lanes, key=lambda lane: -length(lane.statements))
