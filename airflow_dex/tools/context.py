"""The context that every tool gets, in a task or in a command: a gate, one Snowflake connection and a budget."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import BudgetStatus, TaskKey
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.gate import refusals
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.executions.logins import Parameters
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.progress import Progress
from airflow_dex.tools.quoting import quote_script

log = logging.getLogger(__name__)

Quote = dict[str, Any]


@dataclass
class ToolContext:
    gate_context: GateContext
    conn_id: str
    parameters: Parameters
    options: Options = field(default_factory=Options)
    ask: Callable[[Quote], Options] | None = None
    """Shows a command's user a quote, then returns the agreed budget or refuses. None in a task, which has a budget."""
    progress: Progress = field(default_factory=lambda: Progress(log.info))

    @cached_property
    def account(self) -> AccountContext:
        return self.gate_context.account(self.conn_id, self.parameters)

    @cached_property
    def task_key(self) -> TaskKey:
        """The DAG run whose budgets a build is checked against. A command sets it for --dag."""
        return self.gate_context.gate.task_key

    @cached_property
    def policy(self) -> Policy:
        """The policy of the DAG in `task_key`. A command sets the two together."""
        return self.account.policy

    @property
    def database(self) -> Database:
        return self.gate_context.ledger().database

    def snapshot(self, warehouse: str | None) -> WarehouseSnapshot:
        return self.account.snapshot(refusals.must_be_listed(self.policy, warehouse), fresher_than=math.inf)

    def statuses(self) -> list[BudgetStatus]:
        now = self.gate_context.gate.clock.now()
        return self.gate_context.ledger().statuses(shared_budgets(self.policy, self.task_key, now), now)

    def quote(self, statements: Iterable[str], options: Options, warehouse: str | None = None) -> Quote:
        """Price each statement and the warehouse's uptime, for free."""
        rules = self.gate_context.rules(self.account, options)
        return quote_script(self.gate_context.gate, rules, statements, warehouse)

    def quote_total(self, reads: Sequence[str], warehouse: str | None, extra_seconds: float = 0) -> Quote:
        """Return the totals of `quote`, plus `extra_seconds` for work whose SQL is not known yet."""
        quote = self.quote(reads, Options("read"), warehouse)
        snapshot, price = self.snapshot(warehouse), self.policy.snowflake.credit_price_usd
        billed = quote["billed_seconds"] + extra_seconds * snapshot.clusters
        credits = Spend.of(billed, snapshot.pricing.rate).credits
        return {
            "estimated_seconds": quote["estimated_seconds"] + extra_seconds,
            "uptime_seconds": sum(quote["uptime"].values()),
            "billed_seconds": billed,
            "credits": credits,
            "dollars": None if price is None else credits * price,
        }

    def confirm(self, quote: Quote) -> Options:
        """Return the options for spending what was quoted. In a command, ask the user first."""
        return replace(self.options, budget=self.ask(quote).budget) if self.ask else self.options

    def connect(self, options: Options, warehouse: str | None = None) -> Any:
        """Open a gated connection that can only read."""
        options = replace(options, access="read")
        return self.gate_context.connect(self.conn_id, self.parameters, options, warehouse)
