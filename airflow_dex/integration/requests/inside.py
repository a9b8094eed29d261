"""The tasks of the three operators for work inside Snowflake: what each reads first, and what it sends."""

from __future__ import annotations

import logging
import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.admitting import Request
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.work import Outcome
from airflow_dex.core.snowflake.errors import timeout_in
from airflow_dex.core.snowflake.text import literal
from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.connector import reserved
from airflow_dex.executions.inside import reading
from airflow_dex.executions.inside.definitions import Definitions
from airflow_dex.executions.inside.fitting import fit
from airflow_dex.executions.inside.graph_runs import GraphRuns
from airflow_dex.executions.inside.plan import Plan, full_name, lower_timeout, warehouse_timeout
from airflow_dex.executions.inside.task_graph import GraphStart
from airflow_dex.guard import Name, display, parse_name, quote
from airflow_dex.integration.requests.sent import account_of
from airflow_dex.integration.requests.task import RequestTask
from airflow_dex.integration.task.logins import parameters_of

log = logging.getLogger(__name__)


class InsideTask(RequestTask):
    plan: Plan
    sql: str
    definitions: Definitions
    caller: str | None = None
    """The warehouse of the statement that starts the work, if it needs one."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.gate_context.reported["approximate"] = True
        self.gate.holder.note_incomplete("approximate")

    @abstractmethod
    def read(self, account: AccountContext) -> Plan:
        """Read the work's definition from Snowflake, set `sql`, and return the plan."""

    def prepare(self) -> None:
        self.gate_context.arguments(self.hook.snowflake_conn_id, parameters_of(self.hook))  # It checks them.
        account = account_of(self.gate_context, self.hook)
        self.definitions = Definitions(account, account.mode.refuse_or_warn)
        self.plan = self.read(account)
        if serverless := self.plan.serverless:
            self.plan = replace(self.plan, serverless=replace(serverless, planned_at=self.gate.clock.now()))
        self.account = account_of(self.gate_context, self.hook, self.plan)
        self.hook.warehouse, given = self.caller, self.hook._get_conn_params()
        for key in ("role", "database", "schema"):
            with suppress(ValueError):  # What is empty, or is no SQL name, is sent as it is.
                self.hook.stored_names[key] = parse_name(given.get(key) or "")[-1]

    def request(self) -> Request:
        session = self.gate.login(self.gate_context.rules(self.account, self.options), None, {})
        session.use_warehouse(self.caller)
        verdict = self.definitions.verdict
        delegated = fit(self.gate, session, self.plan, verdict.warehouse_changes)
        self.before_start(session)
        return Request(session, verdict, delegated=delegated)

    def before_start(self, session: Session) -> None:
        """Run after the plan is known to fit, and before the request is sent."""

    def arguments(self) -> dict[str, Any]:
        return {"sql": self.sql, "statement_count": 1}

    def finish(self, outcome: Outcome) -> None:
        if not outcome.ok:
            raise RuntimeError(outcome.message)

    def name(self, key: str) -> Name:
        given = self.hook._get_conn_params()
        return full_name(getattr(self.operator, key), key, given["database"], given["schema"])


class ExecuteTask(InsideTask):
    def read(self, account: AccountContext) -> Plan:
        root = self.name("root_task")
        graph = self.definitions.read_graph(reading.task_graph(account, root, account.mode.refuse_or_warn))
        self.sql = f"execute task {quote(*root)}"
        role = account.insist(account.metadata.open).role
        dependents = tuple(name for name, task in graph.tasks.items() if task.runs and name != root[2])
        self.graph = GraphStart(root, graph.attempts, frozenset(), role, dependents, graph.conditional_id)
        plan = graph.plan()
        polled_on = self._polling_warehouse(account, plan)
        steps = {**plan.warehouses, polled_on: plan.warehouses.get(polled_on, 1)}
        return replace(plan, warehouses=steps, polled_on=polled_on)

    def before_start(self, session: Session) -> None:
        """Wait for any run that is under way. Queued behind it, our run would start at an unforeseeable time."""
        assert self.graph and self.plan.polled_on
        gate, policy, warehouse = self.gate, self.account.policy, self.plan.polled_on
        listing = GraphRuns(self.hook, self.graph.root, self.graph.role, warehouse)
        polling, since = gate.login(session.rules, warehouse, {}), gate.clock.elapsed()
        # The warehouse must not suspend between two looks, since each resume costs a minimum.
        pause = min(
            2,
            self.operator.poll_interval,
            (self.account.snapshot(warehouse, fresher_than=5).pricing.tail or 4) / 3,
        )
        while True:
            with reserved(gate, polling):
                runs = listing.read()
            self.graph = replace(self.graph, earlier_runs=frozenset(run.run_id for run in runs))
            if not any(run.first_scheduled <= gate.clock.now() + 1 for run in runs if not run.completed):
                break
            if (waited := gate.clock.elapsed() - since) >= policy.budget.max_wait or not session.is_timed:
                message = (
                    f"Another run of {display(*self.graph.root)} is under way, and this one waited "
                    f"{show_seconds(waited)} for it. Retry when it has ended, or raise budget.max_wait."
                )
                self.account.mode.refuse_or_warn(DexRefusal("budget_held", message))
                break
            gate.clock.sleep(pause)
        gate.flush()

    def finish(self, outcome: Outcome) -> None:
        super().finish(outcome)
        if outcome.message:
            log.info("%s", outcome.message)

    def _polling_warehouse(self, account: AccountContext, plan: Plan) -> str:
        """Choose the warehouse for polls: the graph's only one, or else the cheapest of the graph's and the pin."""
        names = list(plan.warehouses)
        pin = account.policy.snowflake.warehouse or account.insist(account.metadata.open).warehouse
        only_one = len(plan.places) == len(names) == 1
        names = list(dict.fromkeys([*names, *filter(None, [pin])]))
        if not names:
            raise refusals.no_warehouse(account.policy)
        if not only_one:
            names.sort(key=lambda name: account.snapshot(name, fresher_than=math.inf).pricing.rate)
        for name in names:
            with suppress(ProgrammingError):
                account.rows(f"use warehouse {quote(name)}")
                return name
        raise DexRefusal(
            "not_allowed",
            "Following a task graph needs a warehouse, and this role may use neither the graph's nor the pin. "
            f"Run: GRANT USAGE ON WAREHOUSE {quote(names[0])} TO ROLE <role>;",
        )


class RefreshDynamicTable(InsideTask):
    def read(self, account: AccountContext) -> Plan:
        table = self.name("table")
        self.sql = f"alter dynamic table {quote(*table)} refresh"
        return reading.refresh(account, table, self.definitions)


class ExecuteDbtProject(InsideTask):
    def read(self, account: AccountContext) -> Plan:
        project, arguments = self.name("project"), self.operator.dbt_args
        profiles = self._warehouse("profile_warehouse", account)
        self.caller = self._warehouse("warehouse", account) if self.operator.warehouse else profiles
        self.sql = f"execute dbt project {quote(*project)}" + (
            f" args = {literal(arguments)}" if arguments else ""
        )
        return Plan(
            f"The dbt project {display(*project)}",
            {profiles: 1, self.caller: 1},
            warehouse_timeout(account, profiles),
            f"Run: {lower_timeout(profiles)}",
            open_ended=True,
        )

    def finish(self, outcome: Outcome) -> None:
        """Raise if dbt failed, which a successful statement can report in its first column."""
        if not outcome.ok and timeout_in(outcome.message) and not self.operator.warehouse:
            raise RuntimeError(
                f"{outcome.message} The timeout of the profile's warehouse ends the whole project. For a longer run, "
                "pass another warehouse as warehouse=."
            )
        super().finish(outcome)
        for row in self.hook.get_result_from_successful_sql_api_query(outcome.query_ids[0]):
            if str(next(iter(row.values()))).lower() in ("false", "0"):
                raise RuntimeError(f"dbt failed: {row.get('EXCEPTION')}")

    def _warehouse(self, key: str, account: AccountContext) -> str:
        try:
            [name] = parse_name(str(getattr(self.operator, key)))
        except ValueError:
            raise DexRefusal("bad_argument", f"{key} is not a single name. Give a warehouse's.") from None
        account.snapshot(name)
        return name
