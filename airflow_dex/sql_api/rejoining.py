"""Takes up a request from its ticket, in a process that did not send it."""

from __future__ import annotations

import logging

from airflow_dex.gate.link import Link
from airflow_dex.gate.tab import Tab
from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.policy.model import Policy
from airflow_dex.runtime.job import Job
from airflow_dex.sql_api.follower import Follower
from airflow_dex.sql_api.ticket import Ticket

log = logging.getLogger(__name__)


class TicketJob(Job):
    """A trigger's. A triggerer need not have the DAG's bundle, and so the policy comes with the ticket."""

    def __init__(self, ticket: Ticket) -> None:
        super().__init__()
        self._ticket = ticket

    def policy(self, conn_id: str) -> Policy:
        return self._ticket.reservation.policy if self._ticket.reservation else Policy()


def rejoin(job: Job, hook: SqlApiHook, ticket: Ticket, tab: Tab) -> Follower:
    flight = ticket.reservation.attach(linked(job, hook), tab) if ticket.reservation else None
    return Follower(ticket, hook, job.gate, flight)


def linked(job: Job, hook: SqlApiHook) -> Link:
    link = job.link(hook.snowflake_conn_id, hook._get_conn_params)
    try:
        log.debug("Following a request in %s.", link.account.name)
    except Exception as error:
        log.warning("Snowflake's clock cannot be read, so this host's keeps the deadline: %s", error)
    return link


def follower_of(text: str) -> Follower:
    """For a trigger."""
    ticket = Ticket.model_validate_json(text)
    job = TicketJob(ticket)
    return rejoin(job, ticket.hook(), ticket, job.gate.tab)
