"""Takes up work inside Snowflake from its ticket."""

from __future__ import annotations

from airflow_dex.gate.flight import Flight
from airflow_dex.gate.link import Link
from airflow_dex.gate.tab import Tab
from airflow_dex.hooks.sql_api import SqlApiHook
from airflow_dex.inside.following import InsideFollower
from airflow_dex.inside.graph_following import GraphFollower
from airflow_dex.inside.plan import Plan
from airflow_dex.inside.serverless import ServerlessLink
from airflow_dex.inside.ticket import InsideTicket
from airflow_dex.runtime.job import Job
from airflow_dex.sql_api.rejoining import TicketJob, linked


def link_for(job: Job, hook: SqlApiHook, plan: Plan, planned_at: float) -> Link:
    link = linked(job, hook)
    return ServerlessLink(link, job.gate.clock, plan.serverless, planned_at) if plan.serverless else link


def follow(
    job: Job, hook: SqlApiHook, ticket: InsideTicket, link: Link, flight: Flight | None
) -> InsideFollower:
    return (GraphFollower if ticket.graph else InsideFollower)(ticket, hook, job.gate, link, flight)


def rejoin(job: Job, hook: SqlApiHook, ticket: InsideTicket, tab: Tab) -> InsideFollower:
    link = link_for(job, hook, ticket.plan, ticket.planned_at)
    return follow(
        job, hook, ticket, link, ticket.reservation.attach(link, tab) if ticket.reservation else None
    )


def follower_of(text: str) -> InsideFollower:
    """For a trigger."""
    ticket = InsideTicket.model_validate_json(text)
    job = TicketJob(ticket)
    return rejoin(job, ticket.hook(), ticket, job.gate.tab)
