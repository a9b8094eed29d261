"""The budget sensor's look at the warehouse and the budgets, on the worker."""

from __future__ import annotations

import logging
from typing import Any

from airflow_dex.billing.amounts import Amount, Spend
from airflow_dex.billing.warehouse import MINIMUM, Terms
from airflow_dex.exceptions import DexRefusal
from airflow_dex.runtime.errors import for_airflow
from airflow_dex.runtime.headroom import Need
from airflow_dex.runtime.job import priced
from airflow_dex.runtime.logins import link_of, listed_warehouse
from airflow_dex.runtime.task import job_of

log = logging.getLogger(__name__)

_A_STATEMENT = Amount.parse(10)


def unmet_need(sensor: Any, context: Any) -> Need | None:
    """None when there is room. A ledger that is down has none."""
    job = job_of(sensor, context)
    try:
        if not job.policy(sensor.conn_id).enforced:
            return None
        link, work = link_of(job, sensor.conn_id), job.gate.work
        warehouse = listed_warehouse(link, sensor.warehouse)
        sighting = link.sight(warehouse)
        cost = _cost(priced(link.policy, sensor.headroom, "headroom") or _A_STATEMENT, sighting.terms)
        need = Need(
            str(job.policy_path), work.dag_id, work.run_id, sensor.conn_id, sensor.budget, **vars(cost)
        )
        try:
            # A warehouse that somebody has suspended early has a tail to give back.
            job.gate.desk.ledger().observe(f"{link.account.name}/{warehouse}", sighting)
            reasons = [need.explain(standing) for standing in need.lacking(job.gate.clock.now())]
        except DexRefusal as refusal:
            if not refusal.retryable:
                raise
            reasons = [refusal.message]
    except DexRefusal as refusal:
        raise for_airflow(job.gate.refuse(refusal, job.gate.tab)) from None
    finally:
        job.close()
    for reason in reasons:
        log.info("Waiting: %s", reason)
    return need if reasons else None


def _cost(statements: Amount, terms: Terms) -> Spend:
    """What a shared budget holds for this much statement time on a warehouse that has to be woken."""
    seconds = statements.value / statements.measure(Spend.of(1, terms.rate))
    return Spend.of(terms.clusters * max(MINIMUM, seconds + terms.tail), terms.rate)
