"""What a page shows. Each part is read when a template first asks for it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.billing.line import Waiter
from airflow_dex.core.figures import money, periods, reused, uses
from airflow_dex.core.figures.bill import Bill, Row, Scope, regrouped
from airflow_dex.core.figures.runs import RunBill, by_task, fair_shares, run_bill
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger import claims, reach
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.demo.history import SAMPLE
from airflow_dex.tools.reports import budgets, events
from airflow_dex.tools.reports.advice import Advice, advise
from airflow_dex.tools.reports.budgets import Used, Whose
from airflow_dex.tools.reports.chargeback import older_prices, ranking
from airflow_dex.tools.reports.comparison import Comparison
from airflow_dex.ui import charts
from airflow_dex.ui.cards import shown_by
from airflow_dex.ui.place import ListName, Place
from airflow_dex.ui.rights import Rights
from airflow_dex.ui.why import Why

ROWS, TRIES, MAX_ROWS = 10, 50, 2000
"""The rows in a page's list, in its list of tries, and in a list shown by itself. A CSV file has every row."""

_ENTRIES_A_TRY = 20


class Page:
    def __init__(self, ledger: Ledger, place: Place, rights: Rights, in_force: InForce, now: float) -> None:
        self.place, self.rights, self.now = place, rights, now
        self.in_force, self.key = in_force, in_force.key(place.dag_id, place.run_id)
        self.ledger, self._database, self._bill = ledger, ledger.database, Bill(ledger.database, now)
        self.span = periods.span(place.period, now)
        self._lists: dict[str, list[Row]] = {}

    @cached_property
    def scope(self) -> Scope:
        place, of_dags = self.place, self._of_dags
        if not (place.task_id or place.group):
            return of_dags
        tasks = {place.task_id} if place.task_id else set(self.rights.tasks_in(place.dag_id, place.group))
        shown = {key[1:] for key, task_id in self._consumers.items() if task_id in tasks}
        if place.task_id and not (shown or place.run):
            shown = events.nodes_of(self._database, of_dags, place.task_id, self.span)
        return replace(of_dags, tasks=tasks, shown=shown)

    @cached_property
    def why(self) -> Why:
        return Why(
            self._bill, Scope(self.rights.dags, deployment=self.in_force.scope), self._uses, self.shared
        )

    def task_of(self, row: Row) -> str:
        """Name the task that shows a row's work. For a node that a WATCHER's producer built, that is its consumer."""
        key = (row["dag_id"], row["task_id"], row.get("model") or row.get("node", ""))
        return str(row.get("detail", {}).get("shown_by") or self._consumers.get(key, row["task_id"]))

    # Dollars

    @cached_property
    def usual_price(self) -> float | None:
        """The policy's price before any override, for the credits that were charged with no price."""
        with suppress(DexRefusal):
            return self.in_force.policy().snowflake.credit_price_usd
        return None

    def dollars(self, row: Row) -> float | None:
        return money.dollars(row, self.usual_price)

    @cached_property
    def mean_price(self) -> float | None:
        """The mean price of a credit in the charges that the page shows."""
        return money.mean_price(self._priced, self.usual_price) or self.usual_price

    @property
    def older_prices(self) -> str:
        return older_prices(
            self._priced | {"unpriced_credits": money.unpriced(self._priced)}, self.usual_price
        )

    # Budgets

    @cached_property
    def price(self) -> float | None:
        """The price in force here, at which budgets, top-ups and savings count."""
        return self._policy.snowflake.credit_price_usd

    @cached_property
    def shared(self) -> list[Budget]:
        """The budgets in force that can stop a task here."""
        found, visible = [], self.rights.dags
        if self.place.dag_id:
            found = self.budgets_of(each for each in self._tasks if self.scope.has(self.place.dag_id, each))
        else:
            with suppress(DexRefusal):
                found = [
                    each
                    for each in self.in_force.budgets(self.now)
                    if visible is None or any(map(each.covers, visible))
                ]
        return sorted(found, key=lambda budget: (budget.resets or 0, budget.name))

    @cached_property
    def budgets(self) -> list[Used]:
        return budgets.use_of(
            self.ledger,
            self._bill,
            self.shared,
            lambda: by_task(self._uses, self._fair_shares),
            self.rights.dags,
        )

    @cached_property
    def past_budgets(self) -> list[Used]:
        """The budgets that refused a task of this run and have been reset since, as they ended."""
        past = {
            then.key: then
            for row in self.refused
            for budget in self.shared
            if budget.name == row["detail"].get("budget") and (then := budget.at(row["opened_at"])) != budget
        }
        return budgets.use_of(self.ledger, self._bill, list(past.values()), None, self.rights.dags)

    @cached_property
    def waiting(self) -> list[Waiter]:
        found = budgets.waiting_in(self._database, self.key, self.now)
        return [
            each
            for each in found
            if self.scope.has(each.task_key.dag_id, each.task_key.task_id)
            and self.place.map_index in (None, each.task_key.map_index)
        ]

    # Figures

    @cached_property
    def run(self) -> RunBill:
        return run_bill(self._database, self.key, self.scope, self.place.map_index, of_run=self._uses)

    @cached_property
    def total(self) -> Row | None:
        return next(iter(regrouped(self._days, lambda row: "")), None)

    @property
    def has_several_accounts(self) -> bool:
        return not self.place.run and len({row["account"] for row in self._days}) > 1

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self._bill, self.span, self.scope, self.usual_price, self.place.period)

    @cached_property
    def saved(self) -> Row:
        return reused.total(self._reused)

    @cached_property
    def advice(self) -> list[Advice]:
        """The advice that the user may see. Advice draws on all work on a warehouse, so each DAG must be visible."""
        visible = self.rights.dags
        return [
            one for one in advise(self._bill, *self.span) if visible is None or one.dags.issubset(visible)
        ]

    @cached_property
    def charts(self) -> dict[str, charts.Chart]:
        place = self.place
        if place.only:
            return {}
        if place.run:
            return {"timeline": charts.timeline(self.run.lanes)}
        if place.task_id:
            return {"history": charts.history(self.rows("tries")[:TRIES][::-1])}
        return {
            "days": charts.days(self.span[0], self.span[1] or self.now, self._days),
            "estimates": charts.estimates(self.rows("models")[:ROWS]),
        }

    @cached_property
    def objections(self) -> list[Row]:
        if self.place.run:
            return events.by_cause(self._refusals_of_run("success"))
        return events.by_cause(events.observed(self._database, self.scope, self.span))

    @cached_property
    def has_sample(self) -> bool:
        return claims.is_claimed(self._database, SAMPLE)

    @cached_property
    def reach(self) -> list[reach.Reach]:
        """How much statement time went through the gate. Only on the overview, for a user who may see every DAG."""
        return [] if self.place.dag_id or self.rights.dags is not None else reach.read(self._database)

    # Lists

    def most(self, name: ListName) -> int:
        return MAX_ROWS if self.place.only else TRIES if name == "tries" else ROWS

    def rows(self, name: ListName) -> list[Row]:
        """Return a list's rows: at least one more than `most`, if there are that many."""
        if name not in self._lists:
            self._lists[name] = (
                self.read(name, self.most(name) + 1) if self.place.only in (None, name) else []
            )
        return self._lists[name]

    def read(self, name: ListName, enough: int | None = None) -> list[Row]:
        place, database = self.place, self._database
        if name == "refusals":
            if place.run:
                return events.with_approvals(self.refused, self.of_run)
            return events.refusals(database, self.scope, self.span, enough)
        if name == "raises":
            return self._raises()
        if name == "tries":
            return self._tries(enough)
        if name == "reused":
            return self._reused
        if place.run:
            return []
        if name == "jumps":
            return events.jumps(database, self.scope, self.span)
        if name == "runs":
            return (
                events.runs(database, self.scope, self.span, enough)
                if place.dag_id and self.scope.tasks is None
                else []
            )
        teams = self._policy.teams
        if (place.dag_id and name in ("dags", "teams")) or (name == "teams" and not teams):
            return []
        return ranking(self._bill, *self.span, name.removesuffix("s"), teams, self.scope, place.team)

    def _tries(self, enough: int | None) -> list[Row]:
        place = self.place
        if not place.run:
            most = enough and enough * _ENTRIES_A_TRY
            found = events.of_task(self._database, self.scope, self.span, most) if place.task_id else []
            return events.tries(found)[::-1]
        rows = events.tries(row for row in self.of_run if self.is_here(*shown_by(row)))
        for row in rows:
            row["share"] = sum(self._fair_shares.get(window, Spend()).credits for window in row["windows"])
        return rows if place.task_id else sorted(rows, key=lambda row: -row["share"])

    def _raises(self) -> list[Row]:
        """List the raises of this DAG or run, and of its budgets. A reason is shown only if its DAG may be read."""
        place, found = self.place, []
        periodic = {budget.name: budget for budget in self.shared if budget.period}
        totals = (
            {used.status.budget.key for used in (*self.budgets, *self.past_budgets)} if place.run else None
        )
        since = min((row["opened_at"] for row in self.of_run), default=self.now) - 31 * 86400
        for row in events.raises(
            self._database, self.in_force.scope, (since, None) if place.run else self.span
        ):
            detail, budget = row["detail"], periodic.get(row["detail"]["budget"])
            is_here = self.is_here(row["task_id"], row["map_index"]) or not row["task_id"]
            is_ours = (
                Scope(self.scope.dags).has(row["dag_id"]) and place.run_id in ("", row["run_id"]) and is_here
            )
            if not (is_ours or (budget and (totals is None or f"{budget.name}/{detail['total']}" in totals))):
                continue
            may_read = Scope(self.rights.dags).has(row["dag_id"])
            if not (may_read if row["dag_id"] or not budget else self.rights.sees_all_under(budget)):
                row = {**row, "dag_id": "", "run_id": "", "task_id": "", "detail": {**detail, "why": ""}}
            found.append(row)
        return found

    def _refusals_of_run(self, status: str) -> list[Row]:
        rows = (row for row in reversed(self.of_run) if (row["kind"], row["status"]) == ("refusal", status))
        return [row for row in rows if self.is_here(*shown_by(row))]

    @cached_property
    def _of_dags(self) -> Scope:
        dag_id = self.place.dag_id
        return Scope([dag_id] if dag_id else self.rights.dags, deployment=self.in_force.scope)

    @cached_property
    def _consumers(self) -> dict[tuple[str, str, str], str]:
        return events.consumers(self._database, self._of_dags)

    @cached_property
    def _priced(self) -> Row:
        if self.place.run:
            return money.priced((use.credits, use.price) for use in self.run.uses)
        return self.total or money.priced([])

    @cached_property
    def _uses(self) -> list[Use]:
        """The windows of the whole run."""
        return list(uses.read(self._database, **self.key.run)) if self.place.run else []

    @cached_property
    def _fair_shares(self) -> dict[str, Spend]:
        return fair_shares(self._database, self._uses)

    def is_here(self, task_id: str, map_index: int) -> bool:
        return self.scope.has(self.place.dag_id, task_id) and self.place.map_index in (None, map_index)

    @cached_property
    def _tasks(self) -> dict[str, list[Whose]]:
        return (
            budgets.seen_tasks(self._database, self.in_force, self.place.dag_id) if self.place.dag_id else {}
        )

    @cached_property
    def _policy(self) -> Policy:
        with suppress(DexRefusal):  # The page says what is wrong with the policy.
            return self.in_force.policy(self.place.dag_id, *self._whose([])[0])
        return Policy()

    def _whose(self, task_ids: Iterable[str]) -> list[Whose]:
        """Return these tasks' connections and labels.

        A task that has not run, such as a WATCHER's consumer, goes by its DAG's other tasks.
        """
        every = [each for its in self._tasks.values() for each in its] or [("snowflake_default", Labels())]
        return [each for task_id in task_ids for each in self._tasks.get(task_id, ())] or every

    def budgets_of(self, task_ids: Iterable[str]) -> list[Budget]:
        with suppress(DexRefusal):
            run = budgets.with_stamp(self.key, self.of_run)
            return budgets.applying(self.in_force, run, self._whose(task_ids), self.now)
        return []

    @cached_property
    def _reused(self) -> list[Row]:
        if self.place.run:
            return reused.in_run(self._database, self.place.run_id, self.scope, self.place.map_index)
        return reused.in_span(self._database, *self.span, self.scope)

    @cached_property
    def _days(self) -> list[Row]:
        return self._bill.shares(*self.span, ("day", "warehouse", "account"), self.scope)

    @cached_property
    def of_run(self) -> list[dict[str, Any]]:
        return self.ledger.entries(**self.key.run) if self.place.run else []

    @cached_property
    def refused(self) -> list[Row]:
        return self._refusals_of_run("refused")
