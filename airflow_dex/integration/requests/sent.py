"""A request that Snowflake has accepted, as it passes between a worker, a trigger and a retry."""

from __future__ import annotations

import logging
from typing import Any

from pydantic import BaseModel, ConfigDict

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.gate.work import Reservation
from airflow_dex.exceptions import Code
from airflow_dex.executions.inside.plan import Plan, ServerlessAccount
from airflow_dex.executions.inside.task_graph import GraphStart, TaskGraphRun
from airflow_dex.executions.inside.work import InsideWork
from airflow_dex.executions.sql_api.hook import SqlApiHook
from airflow_dex.executions.sql_api.request import SqlApiRequest, Submission
from airflow_dex.integration.task.gate_context import GateContext

log = logging.getLogger(__name__)


class SentRequest(BaseModel):
    """A sent request. It holds no credential and no SQL."""

    model_config = ConfigDict(frozen=True)

    conn_id: str
    login: dict[str, str]
    """The account, region, role and authenticator, where the task overrides its connection's."""
    reservation: Reservation
    handles: tuple[str, ...] = ()
    poll_interval: float
    cancel_on_kill: bool
    plan: Plan | None = None
    """The plan, for work inside Snowflake."""
    graph: GraphStart | None = None
    incomplete: frozenset[str]
    objections: dict[Code, str]
    earlier_tries: list[dict[str, Any]]
    billed: dict[str, Spend]
    """What the try had already settled. The last four fields are for the XCom, which a resumed task writes again."""

    def execution(
        self, gate: Gate, hook: SqlApiHook, account: AccountContext, submission: Submission | None = None
    ) -> SqlApiRequest:
        common = (
            gate,
            hook,
            account,
            self.reservation,
            submission,
            self.handles,
            self.poll_interval,
            self.cancel_on_kill,
        )
        if self.plan and self.graph:
            return TaskGraphRun(*common, plan=self.plan, graph=self.graph)
        return InsideWork(*common, plan=self.plan) if self.plan else SqlApiRequest(*common)

    def rejoin(self, gate_context: GateContext, hook: SqlApiHook) -> SqlApiRequest:
        """Build the request's execution in a process that did not send it."""
        return self.execution(gate_context.gate, hook, account_of(gate_context, hook, self.plan))


def account_of(gate_context: GateContext, hook: SqlApiHook, plan: Plan | None = None) -> AccountContext:
    account = gate_context.account(hook.snowflake_conn_id, hook._get_conn_params)
    try:
        account.identify()
    except Exception as error:
        log.warning("Snowflake's clock cannot be read, so this host's keeps the deadline: %s", error)
    return ServerlessAccount(account, plan.serverless) if plan and plan.serverless else account
