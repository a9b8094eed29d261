"""The errands of the three operators: what each reads first, and what it sends."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from airflow_dex.billing.amounts import show_seconds
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate import refusals
from airflow_dex.gate.flight import Flight
from airflow_dex.gate.link import Link
from airflow_dex.gate.session import Session
from airflow_dex.gate.tab import Tab
from airflow_dex.guard import Name, display, parse_name, quote
from airflow_dex.inside import reading, rejoining
from airflow_dex.inside.admitting import admit
from airflow_dex.inside.graph_runs import runs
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
        return session, admit(self.gate, session, self.plan)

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
        self._await_turn(link, root)
        earlier = frozenset(run.run_id for run in runs(self.hook, root, "complete"))
        self.sql, self.graph = f"execute task {quote(*root)}", GraphStart(root, graph.attempts, earlier)
        return graph.plan()

    def _await_turn(self, link: Link, root: Name) -> None:
        """Behind another run, ours would start at a time that no reservation could foresee."""
        clock, policy = self.gate.clock, link.policy
        since = clock.elapsed()
        while any(run.scheduled <= clock.now() + 1 for run in runs(self.hook, root, "current")):
            waited = clock.elapsed() - since
            if self.gate.stopping:
                raise refusals.stopped()
            if waited >= policy.budget.max_wait or not policy.enforced:
                message = (
                    f"Another run of {display(*root)} is under way, and this one waited {show_seconds(waited)} "
                    "for it. Retry when it has ended, or raise budget.max_wait."
                )
                return self.gate.object(self.gate.tab, DexRefusal("budget_held", message), policy)
            clock.sleep(min(2, self.operator.poll_interval))
        return None


class RefreshDynamicTable(InsideErrand):
    def read(self, link: Link) -> Plan:
        table = self.name("table")
        self.sql = f"alter dynamic table {quote(*table)} refresh"
        return reading.refresh(link.control, table)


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
            warehouse_timeout(link.control, profiles),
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
