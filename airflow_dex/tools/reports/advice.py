"""Prices changes by replaying the ledger's statements under them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.billing.replay import back_to_back, billed_seconds, with_tail
from airflow_dex.core.billing.spans import Span
from airflow_dex.guard import quote
from airflow_dex.tools.reports.uses import Use

SHORT_TAIL = 60
SERVERLESS = 0.9
"""Credits an hour for each X-Small of compute. It is from Snowflake's consumption table, at second hand."""

_LARGEST_SERVERLESS = 32
_WORTH_IT = 0.05

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Advice:
    change: str
    warehouses: tuple[str, ...]
    credits_now: float
    credits_then: float
    how: str
    catch: str
    dags: frozenset[str]
    """The DAGs whose statements were replayed."""

    @property
    def saving(self) -> float:
        return self.credits_now - self.credits_then


def advise(uses: Iterable[Use]) -> list[Advice]:
    """Each change that saves 5% or more, best first. They are alternatives: their savings do not add up."""
    places = _grouped((use for use in uses if use.busy), lambda use: (use.account, use.warehouse))
    warehouses = [_Warehouse(there) for there in places.values()]
    found = [advice for warehouse in warehouses for advice in warehouse.changes()]
    alike = _grouped(warehouses, lambda w: (w.latest.account, w.latest.rate, w.latest.size))
    found += [_shared(group) for group in alike.values() if len(group) > 1]
    worth_it = (advice for advice in found if advice.saving >= _WORTH_IT * advice.credits_now > 0)
    return sorted(worth_it, key=lambda advice: -advice.saving)


class _Warehouse:
    """Replayed at its latest size and AUTO_SUSPEND, so that a change already made is not advised again."""

    def __init__(self, uses: list[Use]) -> None:
        self.uses, self.latest = uses, uses[-1]
        self.name, self.tail = self.latest.warehouse, self.latest.tail
        self.dags = frozenset(use.dag_id for use in uses)
        self.busy = _busy(uses)
        # The charge is below the replay if the warehouse is suspended early, or others pay for part of it.
        charged = sum(use.seconds for use in uses) * self.latest.rate / 3600
        self.now = min(charged, self.price(with_tail(self.busy, self.tail)))

    def price(self, up: Iterable[Span]) -> float:
        return billed_seconds(up) * self.latest.rate / 3600

    def changes(self) -> Iterator[Advice]:
        if self.tail > SHORT_TAIL:
            yield self._advice(
                "auto_suspend",
                self.price(with_tail(self.busy, SHORT_TAIL)),
                f"Shorten AUTO_SUSPEND from {show_seconds(self.tail)}: "
                f"ALTER WAREHOUSE {quote(self.name)} SET AUTO_SUSPEND = {SHORT_TAIL};",
                "Each suspend empties the warehouse's cache.",
            )
        yield self._advice(
            "suspend_when_done",
            self.price(self._suspended_after_each_run()),
            "Suspend it when a run is done with it: set snowflake.suspend_when_done in the policy.",
            "It needs OPERATE on the warehouse, and each suspend empties the cache.",
        )
        dbt, sql = [u for u in self.uses if u.is_dbt], [u for u in self.uses if not u.is_dbt]
        runs = _grouped(dbt, lambda use: (use.dag_id, use.run_id)).values()
        if any(_is_task_by_task(run) for run in runs):
            packed = [s for r in runs for s in (back_to_back(_busy(r)) if _is_task_by_task(r) else _busy(r))]
            yield self._advice(
                "watcher",
                self.price(with_tail([*packed, *_busy(sql)], self.tail)),
                "Build each dbt project in one process: use Cosmos's ExecutionMode.WATCHER.",
                "This assumes that the models then run with no pause between them.",
            )
        if sql and self.latest.size <= _LARGEST_SERVERLESS:
            seconds = sum(math.ceil(round(sum(b - a for a, b in use.busy), 3)) for use in sql)
            yield self._advice(
                "serverless",
                seconds * self.latest.size * SERVERLESS / 3600 + self.price(with_tail(_busy(dbt), self.tail)),
                "Run its SQL tasks as Snowflake serverless tasks, which have no minimum and no tail.",
                "No budget here caps those. This assumes the same speed, at 0.9 of the Gen1 rate.",
            )

    def _suspended_after_each_run(self) -> Iterator[Span]:
        for run in _grouped(self.uses, lambda use: (use.dag_id, use.run_id or use.window_id)).values():
            busy = _busy(run)
            done = max(end for _, end in busy)
            yield from ((start, min(end, done)) for start, end in with_tail(busy, self.tail))

    def _advice(self, change: str, then: float, how: str, catch: str) -> Advice:
        return Advice(change, (self.name,), self.now, then, how, catch, self.dags)


def _shared(group: list[_Warehouse]) -> Advice:
    """Each statement keeps the tail that it has now, so that only the sharing is priced."""
    up = [span for warehouse in group for span in with_tail(warehouse.busy, warehouse.tail)]
    return Advice(
        "shared_warehouse",
        tuple(sorted(warehouse.name for warehouse in group)),
        sum(warehouse.now for warehouse in group),
        group[0].price(up),
        "Run their work on one warehouse, so that it shares uptime.",
        "This assumes that no statement then queues or runs slower.",
        frozenset().union(*(warehouse.dags for warehouse in group)),
    )


def _is_task_by_task(run: list[Use]) -> bool:
    return len({use.task_id for use in run}) > 1


def _busy(uses: Iterable[Use]) -> list[Span]:
    return [span for use in uses for span in use.busy]


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
