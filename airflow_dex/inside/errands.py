"""The errands of the three operators: what each reads first, and what it sends."""

from __future__ import annotations

import math
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.billing.amounts import show_seconds
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import detached, refusals
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import Session
from airflow_dex.gate.tab import Tab
from airflow_dex.guard import Name, display, parse_name, quote
from airflow_dex.inside import reading, rejoining
from airflow_dex.inside.admitting import admit, check
from airflow_dex.inside.graph_runs import GraphRuns
from airflow_dex.inside.plan import Plan, full_name, lower_timeout, warehouse_timeout
from airflow_dex.inside.ticket import GraphStart, InsideTicket
from airflow_dex.runtime.logins import parameters_of
from airflow_dex.snowflake.text import literal
from airflow_dex.sql_api.errand import Errand
from airflow_dex.sql_api.follower import Follower
from airflow_dex.sql_api.rejoining import linked
from airflow_dex.sql_api.ticket import Ending


class InsideErrand(Errand):
    ticket_type = InsideTicket
    sql: str
    graph: GraphStart | None = None
    caller: str | None = None
    """The warehouse of the statement that starts the work, if it needs one."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.job.reported["approximate"] = True
        self.gate.tab.incomplete.add("approximate")

    @abstractmethod
    def read(self, link: Link) -> Plan:
        """Also sets `sql`."""

    def prepare(self) -> None:
        parameters_of(self.hook)()  # It checks the credentials.
        self.plan = self.read(linked(self.job, self.hook))
        self.planned_at = self.gate.clock.now()
        self.link = rejoining.link_for(self.job, self.hook, self.plan, self.planned_at)
        self.hook.warehouse = self.caller

    def admit(self) -> tuple[Session, Flight | None]:
        session = self.gate.login(self.job.rules(self.link, self.options), None, {})
        session.warehouse = self.caller
        seconds = check(self.gate, session, self.plan)
        self.before_start(session)
        return session, admit(self.gate, session, self.plan, seconds)

    def before_start(self, session: Session) -> None:
        """Once the plan is known to fit."""

    def request(self) -> dict[str, Any]:
        return {"sql": self.sql, "statement_count": 1}

    def follow(self, flight: Flight | None, **fields: Any) -> Follower:
        ticket = InsideTicket(**fields, plan=self.plan, planned_at=self.planned_at, graph=self.graph)
        return rejoining.follow(self.job, self.hook, ticket, self.link, flight)

    def rejoin(self, ticket: Any, tab: Tab) -> Follower:
        return rejoining.rejoin(self.job, self.hook, ticket, tab)

    def finish(self, ending: Ending) -> None:
        if not ending.ok:
            raise RuntimeError(ending.message)

    def name(self, key: str) -> Name:
        given = self.hook._get_conn_params()
        return full_name(getattr(self.operator, key), key, given["database"], given["schema"])


class ExecuteTask(InsideErrand):
    def read(self, link: Link) -> Plan:
        root = self.name("root_task")
        graph = reading.task_graph(link.control, root)
        self.sql = f"execute task {quote(*root)}"
        self.graph = GraphStart(root, graph.attempts, frozenset(), link.control.open().role)
        plan = graph.plan()
        polled_on = self._polling_warehouse(link, plan)
        steps = {**plan.warehouses, polled_on: plan.warehouses.get(polled_on, 1)}
        return replace(plan, warehouses=steps, polled_on=polled_on)

    def before_start(self, session: Session) -> None:
        """Waits for a run that is under way. Behind it, ours would start at a time that nothing could foresee."""
        assert self.graph and self.plan.polled_on
        gate, policy, warehouse = self.gate, self.link.policy, self.plan.polled_on
        listing = GraphRuns(self.hook, self.graph.root, self.graph.role, warehouse)
        polling, since = replace(session, warehouse=warehouse), gate.clock.elapsed()
        # The warehouse must not suspend between two looks, since each resume costs a minimum.
        pause = min(
            2, self.operator.poll_interval, (self.link.sight(warehouse, fresher_than=5).terms.tail or 4) / 3
        )
        while True:
            with detached.spending(gate, polling):
                runs = listing.read()
            self.graph = replace(self.graph, earlier_runs=frozenset(run.run_id for run in runs))
            if not any(run.first_scheduled <= gate.clock.now() + 1 for run in runs if not run.completed):
                break
            if (waited := gate.clock.elapsed() - since) >= policy.budget.max_wait or not policy.enforced:
                message = (
                    f"Another run of {display(*self.graph.root)} is under way, and this one waited "
                    f"{show_seconds(waited)} for it. Retry when it has ended, or raise budget.max_wait."
                )
                gate.object(gate.tab, DexRefusal("budget_held", message), policy)
                break
            gate.clock.sleep(pause)
        gate.rest()

    def _polling_warehouse(self, link: Link, plan: Plan) -> str:
        """The graph's own, if it has only one. Otherwise the cheapest of its own and the pin."""
        names = list(plan.warehouses)
        pin = link.policy.snowflake.warehouse or link.control.open().warehouse
        only_one = len(plan.places) == len(names) == 1
        names = list(dict.fromkeys([*names, *filter(None, [pin])]))
        if not names:
            raise refusals.no_warehouse(link.policy)
        if not only_one:
            names.sort(key=lambda name: link.sight(name, fresher_than=math.inf).terms.rate)
        for name in names:
            with suppress(ProgrammingError):
                link.control.rows(f"use warehouse {quote(name)}")
                return name
        raise DexRefusal(
            "not_allowed",
            "Following a task graph needs a warehouse, and this role may use neither the graph's nor the pin. "
            f"Run: GRANT USAGE ON WAREHOUSE {quote(names[0])} TO ROLE <role>;",
        )


class RefreshDynamicTable(InsideErrand):
    def read(self, link: Link) -> Plan:
        table = self.name("table")
        self.sql = f"alter dynamic table {quote(*table)} refresh"
        return reading.refresh(
            link, table, lambda refusal: self.gate.object(self.gate.tab, refusal, link.policy)
        )


class ExecuteDbtProject(InsideErrand):
    def read(self, link: Link) -> Plan:
        project, arguments = self.name("project"), self.operator.dbt_args
        profiles = self._warehouse("profile_warehouse", link)
        self.caller = self._warehouse("warehouse", link) if self.operator.warehouse else profiles
        self.sql = f"execute dbt project {quote(*project)}" + (
            f" args = {literal(arguments)}" if arguments else ""
        )
        return Plan(
            f"The dbt project {display(*project)}",
            {profiles: 1, self.caller: 1},
            warehouse_timeout(link, profiles),
            f"Run: {lower_timeout(profiles)}",
            open_ended=True,
        )

    def finish(self, ending: Ending) -> None:
        """dbt's failure can come as the first column of a statement that succeeded."""
        super().finish(ending)
        for row in self.hook.get_result_from_successful_sql_api_query(ending.query_ids[0]):
            if str(next(iter(row.values()))).lower() in ("false", "0"):
                raise RuntimeError(f"dbt failed: {row.get('EXCEPTION')}")

    def _warehouse(self, key: str, link: Link) -> str:
        try:
            [name] = parse_name(str(getattr(self.operator, key)))
        except ValueError:
            raise DexRefusal("bad_argument", f"{key} is not a single name. Give a warehouse's.") from None
        link.sight(name)
        return name
