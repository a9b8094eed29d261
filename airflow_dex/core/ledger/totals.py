"""The running totals, and what they come to for each budget. A total's `dag_id` holds a `TaskKey.spender`."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import bindparam, func, literal, select, union_all

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import COMMON, Budget, Grant, Tally, is_within, split_key
from airflow_dex.core.ledger.batch import Batch, adding
from airflow_dex.core.ledger.dag_keys import deployment_in
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import totals

_c = totals.c
OF_BUDGETS = (
    select(literal("total"), _c.total, deployment_in(_c.dag_id), func.sum(_c.seconds), func.sum(_c.credits))
    .where(_c.total.in_(bindparam("whole")))
    .group_by(_c.total, deployment_in(_c.dag_id)),
    select(literal("total"), _c.total, _c.dag_id, _c.seconds, _c.credits).where(
        _c.total.in_(bindparam("by_spender"))
    ),
)
"""Rows of "total", key, spender, seconds and credits. `keys_of` gives their values."""

_OF_BUDGETS = union_all(*OF_BUDGETS)

Row = tuple[str, float, float]
"""A spender, or a whole deployment, with its seconds and credits."""


class Totals:
    """The running totals in one transaction. Each is read once, and then kept up to date in memory.

    Each row is written once, since Postgres gets slower with every update of a row within a transaction.
    """

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._rows: dict[str, list[Row]] = {}
        self._by_spender: set[str] = set()
        self._unsaved = defaultdict[tuple[str, str], Spend](Spend)

    def of(self, budgets: Collection[Budget]) -> dict[Budget, Tally]:
        self._read(**keys_of(budgets))
        self.read_granted_runs(budgets)
        return {budget: self._tally(budget) for budget in budgets}

    def read_granted_runs(self, budgets: Collection[Budget]) -> None:
        """Read what the runs with grants have been charged. Only a budget that has grants takes this round trip."""
        keys = set[str]()
        for budget in (each for each in budgets if each.period):
            for run, _ in self._by_grant(budget, budget.grants):
                keys |= {run, budget.before_grants}
        self._read([], sorted(keys))

    def grant(self, budget: Budget, spend: Spend) -> None:
        """Add to the grant of the run in `budget.run`, or with a negative `spend`, take from it."""
        whose = (budget.run, budget.part)
        self.of([budget])
        self._read([], [budget.before_grants, budget.run])
        earlier = (each for each in self._grants(budget) if (each.run, each.part) == whose)
        grant = next(earlier, Grant(*whose, charged=budget.limit.measure(self._charged(budget, *whose))))
        set_aside = "" if budget.part == COMMON else budget.set_asides[budget.part].name
        holder = f"{budget.deployment}/{json.dumps([budget.run, set_aside])}"
        # A grant pays for nothing that was charged before it, or else other work would get that much back.
        self.add([budget.before_grants], holder, budget.limit.as_spend(grant.charged - grant.paid))
        self.add([budget.grants], holder, spend)

    def sum(self, key: str, deployment: str = "") -> Spend:
        self._read([key], [])
        return _sum(row for row in self._rows[key] if is_within(row[0], deployment or None))

    def note(self, rows: Sequence[Any], whole: Sequence[str], by_spender: Sequence[str]) -> None:
        """Take in the rows that `OF_BUDGETS` gave for these keys."""
        self._rows |= {key: [] for key in (*whole, *by_spender)}
        self._by_spender.update(by_spender)
        for row in rows:
            self._rows[row[1]].append(row[2:])

    def add(self, keys: Sequence[str], spender: str, spend: Spend) -> None:
        for key in keys:
            self._unsaved[key, spender] += spend
            if key in self._rows:
                self._rows[key].append((spender, spend.seconds, spend.credits))

    def save(self) -> None:
        rows = ({"total": key, "dag_id": who, **vars(spend)} for (key, who), spend in self._unsaved.items())
        self._batch.insert(totals, *rows, on_conflict=adding("seconds", "credits"))
        self._unsaved.clear()

    def _read(self, whole: list[str], by_spender: list[str]) -> None:
        whole = [key for key in whole if key not in self._rows]
        by_spender = [key for key in by_spender if key not in self._by_spender]
        if whole or by_spender:
            self.save()
            self.note(self._batch.read(_OF_BUDGETS, whole=whole, by_spender=by_spender), whole, by_spender)

    def _tally(self, budget: Budget) -> Tally:
        by_part = defaultdict(list)
        for row in self._rows[budget.total]:
            if budget.counts(row[0]):
                by_part[budget.part_of(row[0]) if budget.set_asides else COMMON].append(row)
        charged = [_sum(by_part[part]) for part in range(len(budget.set_asides))]
        kept_until = (
            budget.time_of(each.until) + self.sum(budget.extension_of(each), budget.deployment).seconds
            if each.until
            else math.inf
            for each in budget.set_asides
        )
        added = self.sum(budget.top_ups, budget.deployment)
        grants = self._grants(budget) if budget.period else ()
        return Tally(sum(charged, _sum(by_part[COMMON])), added, tuple(charged), tuple(kept_until), grants)

    def _grants(self, budget: Budget) -> tuple[Grant, ...]:
        if not (amounts := self._by_grant(budget, budget.grants)):
            return ()
        measure, before = budget.limit.measure, self._by_grant(budget, budget.before_grants)
        return tuple(
            Grant(*whose, measure(amount), measure(self._charged(budget, *whose) - before[whose]))
            for whose, amount in amounts.items()
        )

    def _charged(self, budget: Budget, run: str, part: int) -> Spend:
        """What a run has been charged in one part of a budget."""
        return _sum(
            row for row in self._rows[run] if budget.counts(row[0]) and budget.part_of(row[0]) == part
        )

    def _by_grant(self, budget: Budget, key: str) -> dict[tuple[str, int], Spend]:
        """Sum a total by run and part. Its rows name a deployment, a run and a set-aside, in place of a spender."""
        sums = defaultdict[tuple[str, int], Spend](Spend)
        for holder, seconds, credits in self._rows[key]:
            if is_within(holder, budget.deployment or None):
                run, name = json.loads(split_key(holder)[1])
                parts = (part for part, each in enumerate(budget.set_asides) if each.name == name)
                sums[run, next(parts, COMMON)] += Spend(seconds, credits)
        return sums


def read(database: Database, keys: Collection[str], *, in_detail: bool = True) -> Sequence[Any]:
    """Read totals outside a transaction, as `OF_BUDGETS` gives them. Unless `in_detail`, they come by deployment."""
    with database.reading() as connection:
        whole, by_spender = ([], list(keys)) if in_detail else (list(keys), [])
        return Batch(connection).read(_OF_BUDGETS, whole=whole, by_spender=by_spender)


def keys_of(budgets: Collection[Budget]) -> dict[str, list[str]]:
    """Return the keys of the totals that budgets need. A total is read by spender only for a selective budget."""
    by_spender = {budget.total for budget in budgets if budget.is_selective}
    by_spender |= {budget.grants for budget in budgets if budget.period}
    whole = {key for budget in budgets for key in (budget.total, budget.top_ups)}
    whole |= {budget.extension_of(each) for budget in budgets for each in budget.set_asides if each.until}
    return {"whole": sorted(whole - by_spender), "by_spender": sorted(by_spender)}


def _sum(rows: Iterable[Row]) -> Spend:
    seconds = credits = 0.0
    for row in rows:
        seconds, credits = seconds + row[1], credits + row[2]
    return Spend(seconds, credits)
