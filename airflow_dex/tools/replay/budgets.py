"""Plays the ledger's charges, in the order in which they began, against each task's own and shared budgets.

Every total has two sums. `spent` leaves out what would have been refused or stopped, and shows which tasks are hit.
`demand` has everything, and shows what limit would have been enough.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import or_, select

from airflow_dex.core.billing.admission import KEPT_AFTER_WORK
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, period_of, start_of
from airflow_dex.core.billing.warehouse import Pricing
from airflow_dex.core.gate.refusals import CEILING
from airflow_dex.core.ledger.dag_keys import among, dag_in, stamp_in
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import entries
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import run_type_of
from airflow_dex.tools.replay.cause import Cause, nested
from airflow_dex.tools.replay.tasks import Seen, Task

ROOM = 1.25
"""A suggested limit is this many times the most that was needed."""

LATER = " It is reached once the other causes are mended."

_NEVER_RAN = ("budget_spent", "budget_too_small", "estimate_over_budget")
_MAX_REMEMBERED = 100_000
"""How many tries and runs to remember. One with no entry among this many later ones is taken to have ended."""

_ROWS_AT_ONCE = 5000
_ADMITTED, _CUT = 0, 1
"""The indexes of `_Rules.up_until`."""
_UNKNOWN_PRICING = Pricing(1, 0)
_SHARED_KEYS = ("budget.run_ceiling", "budget.session_ceiling", "budgets.")

Pair = tuple[float, float]
"""Seconds and credits."""

Sums = list[float]
"""Seconds and credits of demand, and then of what was spent."""


class _Total:
    """The sums of each period, or of each run."""

    def __init__(self, budget: Budget) -> None:
        self.budget, self.period, self._zone = budget, budget.period, budget.zone
        self._sums: dict[object, Sums] = {}
        self._older: dict[object, Sums] = {}
        self._start = self._end = 0.0
        self._present: Sums = []

    def of(self, at: float, dag_id: str, run_id: str) -> Sums:
        if not self.period:
            if len(self._sums) > _MAX_REMEMBERED:
                self._sums, self._older = {}, self._sums
            key = dag_id, run_id
            return self._sums.get(key) or self._sums.setdefault(key, self._older.get(key) or [0.0] * 4)
        if not self._start <= at < self._end:
            self._start = start_of(self.period, at, self._zone)
            self._end = period_of(self.period, at, self._zone)[1]
            self._present = self._sums.setdefault(self._end, [0.0] * 4)
        return self._present


class _SetAsides:
    """Tracks one budget's set-asides as the entries are played."""

    def __init__(self, budget: Budget, totals: Sequence[_Total], unit: int) -> None:
        self._budget, self._totals, self._unit = budget, totals, unit
        self._kept_until: dict[tuple[int, float], float] = {}

    def room(self, at: float, ran: float, own: int) -> tuple[float, float, float, float]:
        """Return four figures for an entry of the part `own`.

        They are: the amount kept for other work; the amount left of the entry's own set-aside; and what a higher
        limit would have to keep for other work, as an amount and as a fraction of that limit.
        """
        for_others = for_own = amount = fraction = 0.0
        for part, each in enumerate(self._budget.set_asides):
            if each.until and not self._is_kept(part, at, ran if part == own else None):
                continue
            whole, sums = each.amount / (self._budget.limit.price or 1), self._totals[part].of(at, "", "")
            unspent = max(0.0, whole - sums[2 + self._unit])
            if part == own:
                for_own = unspent
            else:
                for_others, fraction = for_others + unspent, fraction + each.fraction
                amount += 0 if each.fraction else max(0.0, whole - sums[self._unit])
        return for_others, for_own, amount, fraction

    def _is_kept(self, part: int, at: float, ran: float | None) -> bool:
        key = part, start_of("day", at, self._budget.zone)
        if key not in self._kept_until:
            self._kept_until[key] = self._budget.at(at).time_of(self._budget.set_asides[part].until)
        is_kept = at < self._kept_until[key]
        if is_kept and ran:
            self._kept_until[key] = max(self._kept_until[key], at + ran + KEPT_AFTER_WORK)
        return is_kept


@dataclass(eq=False)
class _Limit:
    """One limit at one place in the policy, or one task's own budget."""

    key: str
    amount: Amount | None
    task: Task
    cause: Cause
    peak: float = 0.0
    """The highest demand on the limit, in seconds or credits."""
    exceeded_by: Task | None = None
    """A task that the limit hits, or would have hit had no other limit cut work first."""
    set_asides: _SetAsides | None = None
    unit: int = field(init=False)
    """0 for seconds and 1 for credits."""
    value: float = field(init=False)

    def __post_init__(self) -> None:
        amount = self.amount or Amount(0)
        self.unit = 0 if amount.unit == "seconds" else 1
        self.value = amount.value / (amount.price or 1)

    @property
    def suggested(self) -> str:
        amount = self.amount or Amount(0)
        return amount.written(ROOM * self.peak * (amount.price or 1))


@dataclass(eq=False)
class _Rules:
    """The limits and totals that apply to one task's or node's entries on one warehouse."""

    task: Task | None
    totals: list[_Total]
    shared: list[tuple[int, _Limit, Budget]]
    """For each shared budget: the index of its total, its limit, and the budget as it applies to the task."""
    own: _Limit | None
    pricing: Pricing
    up_until: list[float]
    """Until when admitted work keeps the warehouse up, and until when work that was cut kept it up."""
    waits: bool = False


class _Cut(NamedTuple):
    """Where a limit would end an entry's statement."""

    allowed: float
    """The fraction of the statement that fits. With 0 or less, the statement is refused."""
    share: float
    """The fraction of the entry's charge that is then spent."""
    limit: _Limit


@dataclass(slots=True)
class _Try:
    run_id: str
    is_reported: bool
    used: float = 0.0
    """How much of its own budget the try has used."""
    is_cut: bool = False

    def cut_by(self, cuts: Sequence[_Cut], task: Task | None) -> float:
        """Count the try under the one limit that it reaches first. Return the part of the charge that is spent."""
        first, self.is_cut = min(cuts, key=lambda cut: cut.allowed), True
        if task and self.is_reported:
            hit = first.limit.cause.hit(task)
            if first.allowed > 0:
                hit.stopped += 1
            else:
                hit.refused += 1
            hit.run_id = self.run_id
        return first.share if first.allowed > 0 else 0.0


class Playback:
    """Plays the ledger's entries against the budgets of the `tried` policy."""

    def __init__(self, tried: InForce, tasks: Sequence[Task], seen: Seen) -> None:
        self.waited = 0
        """The tries that would have waited for budget. When they would have run is not played."""
        self._by_run_type = bool(tried.run_types)
        self._seen, self._tasks = seen, dict[tuple[str, str], list[Task]]()
        self._totals: dict[tuple[object, ...], _Total] = {}
        self._limits: dict[tuple[object, ...], _Limit] = {}
        self._own_causes: dict[str, Cause] = {}
        self._up_until: dict[str, list[float]] = {}
        for task in tasks:
            self._tasks.setdefault((task.dag_id, task.task_id), []).append(task)
        for budget in (Budget("", Amount(0), "run"), *tried.budgets(0)):
            for each in (budget, *map(budget.narrowed, range(len(budget.set_asides)))):
                self._totals.setdefault(_total_key(each), _Total(each))

    def causes(self, database: Database, since: float) -> list[Cause]:
        periods = (total for total in self._totals if total[0])
        first = min([since, *(start_of(period, since, zone) for period, zone, *_ in periods)])  # type: ignore[arg-type]
        self._play(
            _read_entries(database, first, self._seen.deployment, with_stamps=self._by_run_type), since
        )
        for limit in self._limits.values():
            if limit.exceeded_by and not limit.cause.tasks:
                limit.cause.hit(limit.exceeded_by)
                limit.cause.message += LATER
            if limit.exceeded_by or limit.key.startswith(_SHARED_KEYS):
                _suggest(limit)
        found = {id(limit.cause): limit.cause for limit in self._limits.values() if limit.cause.tasks}
        return list(found.values())

    def _play(self, rows: Iterator[Any], since: float) -> None:
        """Play the entries in one loop with few calls, which has to get through a million rows in seconds."""
        rules_of: dict[tuple[str, ...], _Rules] = {}
        tries: dict[tuple[Any, ...], _Try] = {}
        older: dict[tuple[Any, ...], _Try] = {}
        by_run_type, run_type = self._by_run_type, lru_cache(maxsize=4096)(run_type_of)
        for row in rows:
            whose, key, (at, status, ran, seconds, credits) = row[:4], row[1:7], row[7:12]
            if by_run_type:
                whose = (*whose, run_type(row[4], row[12]))
            rules = rules_of.get(whose) or rules_of.setdefault(whose, self._rules_for(*whose))
            if status == "refused":  # The try never ran, and would have needed a resume at least.
                ran, (seconds, credits) = 1, _resume_cost(rules.pricing, 1)
            if (try_ := tries.get(key)) is None:
                if len(tries) > _MAX_REMEMBERED:
                    tries, older = {}, tries
                try_ = tries[key] = older.get(key) or _Try(row[4], at >= since)
            charge = spend = (seconds, credits)
            up_until = rules.up_until
            if ran and up_until[_ADMITTED] < at < up_until[_CUT]:
                # Only work that was cut kept the warehouse up, so this entry would have had to resume it.
                spend = max(spend, _resume_cost(rules.pricing, ran))
            # A statement that was stopped needed more than it got.
            wanted, share = 2 if status == "killed" else 1, 0.0 if try_.is_cut else 1.0
            cuts = _cuts_by_own(rules, rules.own, try_, ran, charge, wanted) if rules.own else []
            sums = [total.of(at, row[1], row[4]) for total in rules.totals]
            would_run = ran and share
            for place, limit, budget in rules.shared:
                total, unit = sums[place], limit.unit
                demand, left = total[unit] + charge[unit] * wanted, limit.value - total[2 + unit]
                if limit.set_asides:
                    for_others, own, amount, fraction = limit.set_asides.room(at, ran, budget.part)
                    left, demand = max(own, left - for_others), (demand + amount) / max(0.05, 1 - fraction)
                    demand = 0 if charge[unit] * wanted <= own else demand
                if rules.waits and budget.period:
                    if would_run and spend[unit] > max(0, left):
                        if try_.is_reported and not try_.is_cut:
                            self.waited += 1
                        share, try_.is_cut = 0.0, True
                    continue
                limit.peak = max(limit.peak, demand)
                if would_run and spend[unit] > 0 and (over := spend[unit] - left) > 0:
                    working = min(spend[unit], _work_cost(rules.pricing, ran)[unit])
                    cuts.append(_Cut(1 - over / working, 1 - over / spend[unit], limit))
                elif would_run and wanted > 1 and spend[unit] + _work_cost(rules.pricing, ran)[unit] > left:
                    cuts.append(_Cut(1.0, 1.0, limit))
                if ran and demand > limit.value and try_.is_reported:
                    limit.exceeded_by = rules.task
            if cuts:
                share = min(share, try_.cut_by(cuts, rules.task))
            for total in sums:
                total[0] += seconds
                total[1] += credits
                total[2] += spend[0] * share
                total[3] += spend[1] * share
            if ran:
                side = _ADMITTED if share else _CUT
                up_until[side] = max(up_until[side], at + ran + rules.pricing.tail)

    def _rules_for(self, warehouse: str, dag_id: str, task_id: str, node: str, run_type: str = "") -> _Rules:
        on_each_connection = self._tasks.get((dag_id, task_id), [])
        there = [task for task in on_each_connection if warehouse in task.needs.values["warehouse"]]
        task = next(iter(there or on_each_connection), None)
        task = task.in_run(run_type) if task and run_type else task
        spender = task.key.spender if task else dag_id
        totals = {key: total for key, total in self._totals.items() if total.budget.counts(spender)}
        pricing = self._seen.pricing.get(warehouse, _UNKNOWN_PRICING)
        up_until = self._up_until.setdefault(warehouse, [0, 0])
        if not (task and task.policy.enforced):
            return _Rules(task, list(totals.values()), [], None, pricing, up_until)
        shared = [
            (list(totals).index(_total_key(each)), self._shared_limit(task, each), each)
            for each in task.shared
        ]
        own = self._own_limit(task, node) if task.own(node) or not shared else None
        return _Rules(task, list(totals.values()), shared, own, pricing, up_until, task.waits)

    def _shared_limit(self, task: Task, budget: Budget) -> _Limit:
        key, of_bundle = replace(budget, override=None).limit_key, budget.only.startswith("bundle:")
        where = f" in {budget.source}" if of_bundle else ""
        if (budget.limit_key, budget.source) not in self._limits:
            aside = sum(each.amount for each in budget.set_asides)
            message = f"{budget.limit_key}{where} is {budget.limit}"
            message += f", of which {budget.limit.show(aside)} is set aside." if aside else "."
            limit = _Limit(key, budget.limit, task, Cause("budget_spent", message, within=budget.override))
            if totals := [
                self._totals[_total_key(budget.narrowed(part))] for part in range(len(budget.set_asides))
            ]:
                limit.set_asides = _SetAsides(budget, totals, limit.unit)
            self._limits[budget.limit_key, budget.source] = limit
        return self._limits[budget.limit_key, budget.source]

    def _own_limit(self, task: Task, node: str) -> _Limit:
        amount = task.own(node)
        key = amount.key if amount else CEILING
        if amount is None:
            code, message = "no_budget", "No budget applies to them."
        elif key == CEILING:
            code, message = "killed_at_budget", task.policy.located(f"{key} is {amount}.")
        else:
            code, message = "killed_at_budget", f"{key} of {node or task.task_id} is {amount}."
        message = message if amount else task.policy.located(f"{message} They need {CEILING} at least.")
        cause = self._own_causes.setdefault(message, Cause(code, message))
        whose: tuple[object, ...] = (task.dag_id, task.task_id, node if key != CEILING else "")
        whose = whose if amount else (task.policy.origins.get(key),)  # One ceiling for all that have none.
        return self._limits.setdefault((key, *whose), _Limit(key, amount, task, cause))


def _total_key(budget: Budget) -> tuple[object, ...]:
    parts = budget.counted_parts and (budget.counted_parts, budget.set_asides)
    return budget.period, budget.zone, budget.dags, budget.selection, parts


def _cuts_by_own(
    rules: _Rules, limit: _Limit, try_: _Try, ran: float, charge: Pair, wanted: int
) -> list[_Cut]:
    """Add an entry to the try's own budget. Return the cut, if that budget would end the entry."""
    working = _work_cost(rules.pricing, ran)[limit.unit]
    # With no shared budget, the try's own budget pays the tail too.
    try_.used += working if rules.shared else charge[limit.unit]
    needed = try_.used * (wanted if try_.used > 0.9 * limit.value else 1)
    if_cold = (
        0 if rules.shared else try_.used - charge[limit.unit] + _resume_cost(rules.pricing, ran)[limit.unit]
    )
    limit.peak = max(limit.peak, needed, if_cold)
    if needed <= limit.value:
        return []
    if try_.is_reported:
        limit.exceeded_by = rules.task
    if try_.is_cut:
        return []
    left = limit.value - (try_.used - working)
    if not (limit.amount and (rules.shared or left > 0)):
        return [_Cut(0.0, 0.0, limit)]
    if not 0 < left < working:
        return [_Cut(1.0, 1.0, limit)]
    return [_Cut(left / working, 1 - (working - left) / max(working, charge[limit.unit]), limit)]


def _work_cost(pricing: Pricing, seconds: float) -> Pair:
    return seconds, seconds * pricing.rate / 3600


def _resume_cost(pricing: Pricing, seconds: float) -> Pair:
    cost = pricing.resume_cost(seconds)
    return cost.seconds, cost.credits


def _suggest(limit: _Limit) -> None:
    """Add to a limit's cause the change to the policy that would admit its tasks."""
    cause = limit.cause
    if limit.key.startswith(_SHARED_KEYS):
        cause.keys = nested(limit.key, limit.suggested)
    elif limit.amount is None:
        cause.set(limit.key, limit.suggested, limit.task)
    elif limit.key == CEILING:
        cause.override(limit.task, CEILING, limit.suggested)
    else:
        if not cause.overrides:
            cause.message += f" Raise it to {limit.suggested}. Until then, the task can only be observed."
        cause.override(limit.task, "budget.mode", "observe")


def _read_entries(
    database: Database, since: float, deployment: str | None, *, with_stamps: bool
) -> Iterator[Any]:
    e = entries.c
    names = (e.warehouse, dag_in(e.dag_id), e.task_id, e.node, e.run_id, e.map_index, e.try_number)
    never_ran = (e.kind == "refusal") & (e.status == "refused") & e.code.in_(_NEVER_RAN)
    query = select(*names, e.opened_at, e.status, e.statement_seconds, e.billed_seconds, e.credits)
    query = query.add_columns(stamp_in(e.detail)) if with_stamps else query
    query = query.where(
        *among(e.dag_id, deployment),
        e.opened_at >= since,
        or_((e.window_id != "") & (e.status != "refused"), never_ran),
    )
    with database.reading() as connection:
        result = connection.execute(
            query.order_by(e.opened_at, e.id).execution_options(yield_per=_ROWS_AT_ONCE)
        )
        for rows in result.partitions():
            yield from rows
