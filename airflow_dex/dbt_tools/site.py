"""Where the tools work: a task's or a command's gate, and one Snowflake connection."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from airflow_dex.billing.budgets import Standing, Work
from airflow_dex.billing.warehouse import Sighting
from airflow_dex.gate import refusals
from airflow_dex.gate.link import Link
from airflow_dex.gate.quoting import quote_script
from airflow_dex.policy.model import Policy
from airflow_dex.policy.shared import shared_budgets
from airflow_dex.runtime.job import Job, Parameters
from airflow_dex.runtime.options import Options

Confirm = Callable[[dict[str, Any]], Options]
"""Is shown a quote. Gives the options to spend under, or refuses."""


@dataclass(frozen=True)
class Site:
    job: Job
    conn_id: str
    parameters: Parameters
    link: Link
    policy: Policy
    """That of `work`."""
    work: Work
    """The DAG run whose budgets a build would count against."""

    def sight(self, warehouse: str | None) -> Sighting:
        return self.link.sight(refusals.must_be_listed(self.policy, warehouse), fresher_than=math.inf)

    def standings(self) -> list[Standing]:
        now = self.job.gate.clock.now()
        return self.job.gate.desk.ledger().standings(shared_budgets(self.policy, self.work, now), now)

    def quote(self, statements: Sequence[str], warehouse: str | None, more: float = 0) -> dict[str, Any]:
        """As `quote_script`, with `more` seconds for work whose SQL is not known yet."""
        rules = self.job.rules(self.link, Options("read"))
        quote = quote_script(self.job.gate, rules, statements, warehouse)
        sighting, price = self.sight(warehouse), self.policy.snowflake.credit_price_usd
        billed = quote["billed_seconds"] + more * sighting.clusters
        credits = billed * sighting.terms.rate / 3600
        return {
            "estimated_seconds": quote["estimated_seconds"] + more,
            "uptime_seconds": sum(quote["uptime"].values()),
            "billed_seconds": billed,
            "credits": credits,
            "dollars": None if price is None else credits * price,
        }

    def connect(self, options: Options, warehouse: str | None) -> Any:
        """A gated connection that can only read."""
        return self.job.connect(self.conn_id, self.parameters, replace(options, access="read"), warehouse)
