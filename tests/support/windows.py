"""Reserving and settling by hand, for tests of the ledger alone."""

import uuid

from airflow_dex.billing.admission import Ask
from airflow_dex.billing.amounts import Amount
from airflow_dex.billing.budgets import Budget, Work, period_of
from airflow_dex.billing.warehouse import Sighting, Terms
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.ledger.records import Settlement

NOON = 1_800_014_400.0
TERMS = Terms(rate=1, tail=60)


def day(limit, at=NOON):
    return Budget("budget.session_ceiling", Amount(limit), period_of("day", at)[0])


def reserve(ledger, budget, *, now=NOON, seconds=40, warehouse="W", dag_id="dag", waiter=None):
    """Asks for all of `seconds` or nothing, on a suspended warehouse."""
    window = Window(
        uuid.uuid4().hex, Work(dag_id, "run", "task"), "A", warehouse, now, now + seconds, TERMS, (budget,)
    )
    return ledger.reserve(Ask(window, now, least=seconds), Sighting(now, TERMS, up=False), waiter=waiter)


def settlement(window, ran):
    start = window.opened + 0.01
    after = Sighting(start + ran, TERMS, up=True, resumed_on=start)
    return Settlement(window, Usage(busy=((start, start + ran),), after=after), statement_seconds=ran)


def settle(ledger, window, ran, now=None):
    return ledger.settle(settlement(window, ran), now or window.opened + ran + 0.1)[0].seconds
