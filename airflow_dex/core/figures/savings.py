"""Replays one day's statements under each change that might make them cheaper. Pure."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from airflow_dex.core.billing.replay import back_to_back, billed_seconds, with_tail
from airflow_dex.core.billing.spans import Span, length
from airflow_dex.core.figures.uses import Use

SHORT_TAIL = 60
SERVERLESS = 0.9
"""Credits an hour for each X-Small of compute. It is from Snowflake's consumption table, at second hand."""

LONGEST_ON_XSMALL = 300
"""A task is short if it would take no more seconds than this on an X-Small, even if slowed in proportion."""

_LARGEST_SERVERLESS = 32

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


@dataclass
class Replayed:
    """One day's work on one warehouse, at one size and one AUTO_SUSPEND."""

    account: str
    warehouse: str
    tail: float
    rate: float
    size: float
    first: float
    last: float
    was_suspended: bool
    dags: set[str]
    now: float = 0.0
    """The credits that the work costs as it is."""
    then: dict[str, float] = field(default_factory=dict)
    """The credits that the work would cost under each change that applies."""
    short_tasks: set[str] = field(default_factory=set)

    def price(self, up: Iterable[Span]) -> float:
        return billed_seconds(up) * self.rate / 3600


def savings_of(uses: Sequence[Use]) -> list[Replayed]:
    busy = (use for use in uses if use.busy and not use.per_query)
    alike = grouped(busy, lambda use: (use.account, use.warehouse, use.tail, use.rate, use.size))
    found = [(_replayed(there), _busy(there)) for there in alike.values()]
    for group in grouped(found, lambda each: (each[0].account, each[0].rate, each[0].size)).values():
        now = sum(one.now for one, _ in group)
        if now > 0 and len({one.warehouse for one, _ in group}) > 1:
            # Each statement keeps the tail that it has now, so that only the sharing is priced.
            together = group[0][0].price(span for one, spans in group for span in with_tail(spans, one.tail))
            for one, _ in group:
                one.then["shared_warehouse"] = together * one.now / now
    return [one for one, _ in found]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _replayed(uses: list[Use]) -> Replayed:
    first, busy, tail = uses[0], _busy(uses), uses[0].tail
    one = Replayed(
        *(first.account, first.warehouse, tail, first.rate, first.size, first.opened, uses[-1].opened),
        was_suspended=any(use.was_suspended for use in uses),
        dags={use.dag_id for use in uses},
    )
    # The charge is below the replay if the warehouse is suspended early, or others pay for part of it.
    one.now = max(0.0, min(sum(use.credits for use in uses), one.price(with_tail(busy, tail))))
    one.then["suspend_when_done"] = one.price(_suspended_after_each_run(uses, tail))
    if tail > SHORT_TAIL:
        one.then["auto_suspend"] = one.price(with_tail(busy, SHORT_TAIL))
    if any(use.without_repeats is not None for use in uses):
        left = [use.busy if use.without_repeats is None else use.without_repeats for use in uses]
        one.then["reuse_unchanged"] = one.price(with_tail([span for spans in left for span in spans], tail))

    dbt, sql = [use for use in uses if use.is_dbt], [use for use in uses if not use.is_dbt]
    runs = grouped(dbt, lambda use: (use.dag_key, use.run_id)).values()
    if any(map(_is_task_by_task, runs)):
        packed = [s for r in runs for s in (back_to_back(_busy(r)) if _is_task_by_task(r) else _busy(r))]
        one.then["watcher"] = one.price(with_tail([*packed, *_busy(sql)], tail))
    if sql and one.size <= _LARGEST_SERVERLESS:
        seconds = sum(math.ceil(round(length(use.busy), 3)) for use in sql)
        one.then["serverless"] = seconds * one.size * SERVERLESS / 3600 + one.price(
            with_tail(_busy(dbt), tail)
        )
    if one.size > 1:
        _move_short_tasks(one, uses)
    return one


def _move_short_tasks(one: Replayed, uses: list[Use]) -> None:
    slowed, staying = list[Span](), list[Span]()
    for task, its in grouped(uses, _task_name).items():
        if max(length(use.busy) for use in its) * one.size <= LONGEST_ON_XSMALL:
            slowed += [(use.opened, use.opened + length(use.busy) * one.size) for use in its]
            one.short_tasks.add(task)
        else:
            staying += _busy(its)
    if slowed:
        moved = one.price(with_tail(slowed, one.tail)) / one.size
        one.then["smaller_warehouse"] = moved + one.price(with_tail(staying, one.tail))


def _task_name(use: Use) -> str:
    return use.model or ".".join(filter(None, (use.dag_id, use.task_id)))


def _suspended_after_each_run(uses: list[Use], tail: float) -> Iterator[Span]:
    for run in grouped(uses, lambda use: (use.dag_key, use.run_id or use.window_id)).values():
        busy = _busy(run)
        done = max(end for _, end in busy)
        yield from ((start, min(end, done)) for start, end in with_tail(busy, tail))


def _is_task_by_task(run: list[Use]) -> bool:
    return len({use.task_id for use in run}) > 1


def _busy(uses: Iterable[Use]) -> list[Span]:
    return [span for use in uses for span in use.busy]
