"""Adds up the days' replays, and describes each change that would save money."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.figures.bill import Bill
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.figures.savings import LONGEST_ON_XSMALL, SHORT_TAIL, Replayed, grouped
from airflow_dex.guard import quote
from airflow_dex.tools.reports.chargeback import NO_DAG
from airflow_dex.tools.words import some

_WORTH_IT = 0.05
_MONTH = 30
_TASKS_NAMED = 3

_WORDS = {
    "auto_suspend": (
        "Shorten AUTO_SUSPEND from {tail}: ALTER WAREHOUSE {name} SET AUTO_SUSPEND = {short_tail};",
        "Each suspend empties the warehouse's cache.",
    ),
    "suspend_when_done": (
        "Suspend it when a run is done with it: set snowflake.suspend_when_done in the policy.",
        "It needs OPERATE on the warehouse, and each suspend empties the cache.",
    ),
    "watcher": (
        "Build each dbt project in one process: use Cosmos's ExecutionMode.WATCHER.",
        "This assumes that the models then run with no pause between them.",
    ),
    "reuse_unchanged": (
        "Stop rebuilding what has not changed: set snowflake.reuse_unchanged in the policy.",
        "This counts each table and test that had the SQL and the input bytes of its last run. One that reads a "
        "share or a masked table would still be built.",
    ),
    "serverless": (
        "Run its SQL tasks as Snowflake serverless tasks, which have no minimum and no tail.",
        "No budget here caps those. This assumes the same speed, at 0.9 of the Gen1 rate.",
    ),
    "smaller_warehouse": (
        "Run its short tasks on an X-Small: {tasks}.",
        "This assumes that they take {size:g} times as long there, which is {longest} at most.",
    ),
    "shared_warehouse": (
        "Run their work on one warehouse, so that it shares uptime.",
        "This assumes that no statement then queues or runs slower.",
    ),
}


@dataclass(frozen=True)
class Advice:
    change: str
    warehouses: tuple[str, ...]
    credits_now: float
    credits_then: float
    days: float
    """The number of days that `credits_now` and `credits_then` cover."""
    how: str
    catch: str
    dags: frozenset[str]
    """The DAGs whose statements were replayed."""

    @property
    def saving(self) -> float:
        return self.credits_now - self.credits_then

    @property
    def month(self) -> dict[str, float]:
        figures = {"now": self.credits_now, "then": self.credits_then, "saved": self.saving}
        return {f"credits_{name}": credits * _MONTH / self.days for name, credits in figures.items()}


def advise(bill: Bill, since: float, until: float | None) -> list[Advice]:
    """List each change that saves 5% or more, best first. The changes are alternatives: savings do not add up."""
    replays = sorted(bill.savings(since, until), key=lambda one: one.last)
    end, start = min(until or bill.now, bill.now), min((one.first for one in replays), default=0.0)
    found: list[Advice] = []
    present: list[Replayed] = []
    for there in grouped(replays, lambda one: (one.account, one.warehouse)).values():
        # Only what ran at the present AUTO_SUSPEND counts, so that a change already made is not advised again.
        outdated = max((one.last for one in there if one.tail != there[-1].tail), default=0.0)
        current = [one for one in there if one.tail == there[-1].tail and one.last >= outdated]
        found += _changes(current, end - max(start, outdated))
        present += current
    for alike in grouped(present, lambda one: (one.account, one.rate, one.size)).values():
        sharing = {one.warehouse for one in alike if "shared_warehouse" in one.then}
        if len(sharing) > 1:
            found.append(
                _advice("shared_warehouse", [one for one in alike if one.warehouse in sharing], end - start)
            )
    worth_it = (advice for advice in found if advice.saving >= _WORTH_IT * advice.credits_now > 0)
    return sorted(worth_it, key=lambda advice: (-advice.month["credits_saved"], advice.change))


def _changes(there: Sequence[Replayed], seconds: float) -> Iterator[Advice]:
    latest, changes = there[-1], {change for one in there for change in one.then}
    has_been_made = {"suspend_when_done": latest.was_suspended, "smaller_warehouse": latest.size <= 1}
    for change in changes - {"shared_warehouse"}:
        if not has_been_made.get(change):
            yield _advice(change, there, seconds)


def _advice(change: str, replays: Sequence[Replayed], seconds: float) -> Advice:
    latest = replays[-1]
    short = {name or NO_DAG for one in replays for name in one.short_tasks}
    how, catch = (
        words.format(
            name=quote(latest.warehouse),
            tail=show_seconds(latest.tail),
            short_tail=SHORT_TAIL,
            size=latest.size,
            tasks=some(short, _TASKS_NAMED),
            longest=show_seconds(LONGEST_ON_XSMALL),
        )
        for words in _WORDS[change]
    )
    return Advice(
        change,
        tuple(sorted({one.warehouse for one in replays})),
        sum(one.now for one in replays),
        sum(one.then.get(change, one.now) for one in replays),
        max(1.0, seconds / DAY),
        how,
        catch,
        frozenset().union(*(one.dags for one in replays)),
    )
