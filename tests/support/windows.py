"""Reserving and settling by hand, for tests of the ledger alone."""

import uuid
from dataclasses import replace

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import Budget, TaskKey, period_of
from airflow_dex.core.billing.warehouse import Pricing, WarehouseSnapshot
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.ledger.records import Settlement

NOON = 1_800_014_400.0
PRICING = Pricing(rate=1, tail=60)


def day(limit, at=NOON):
    return Budget("budget.session_ceiling", Amount(limit), period_of("day", at)[0])


def reserve(ledger, budget, *, now=NOON, seconds=40, warehouse="W", dag_id="dag", leased=False, **more):
    """On a suspended warehouse. A prepaid window asks for all of `seconds` or nothing."""
    window = Window(
        uuid.uuid4().hex,
        TaskKey(dag_id, "run", "task"),
        "A",
        warehouse,
        now,
        now + seconds,
        PRICING,
        (budget,),
    )
    window = replace(window, lease_until=now if leased else None, **more)
    return ledger.reserve(
        WindowRequest(window, now, min_seconds=0 if leased else seconds),
        WarehouseSnapshot(now, PRICING, up=False),
    )


def settlement(window, ran):
    start = window.opened + 0.01
    after = WarehouseSnapshot(start + ran, PRICING, up=True, resumed_on=start)
    return Settlement(window, WindowUsage(busy=((start, start + ran),), after=after), statement_seconds=ran)


def settle(ledger, window, ran, now=None):
    return ledger.settle(settlement(window, ran), now or window.opened + ran + 0.1)[0].seconds
