"""A command's way to the policy and to Snowflake."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.sdk.exceptions import AirflowNotFoundException
from snowflake.connector.errors import Error

from airflow_dex.cli import discovery
from airflow_dex.cli.policy import policy_path
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.link import Link
from airflow_dex.runtime.job import Job, Parameters
from airflow_dex.runtime.logins import parameters_of


@dataclass(frozen=True)
class Terminal:
    job: Job
    conn_id: str
    parameters: Parameters
    link: Link
    source: str
    """Where the login was found."""


@contextmanager
def terminal(args: Namespace) -> Iterator[Terminal]:
    """A command's own budget covers all that it costs, the idle tail included."""
    job = Job(policy_path=policy_path(args.config))
    job.gate.desk.own_bill = True
    source, parameters = _login(args.conn_id, job.policy(args.conn_id).snowflake.connection_name)
    link = job.link(args.conn_id, parameters)
    try:
        link.control.open()
    except Error as error:
        raise DexRefusal(
            "credentials", f"The login from the {source} failed: {error.msg} Correct it."
        ) from None
    try:
        yield Terminal(job, args.conn_id, parameters, link, source)
    finally:
        job.close()


def _login(conn_id: str, connection_name: str | None) -> tuple[str, Parameters]:
    hook = SnowflakeHook(snowflake_conn_id=conn_id)
    try:
        hook.get_connection(conn_id)
    except AirflowNotFoundException:
        if conn_id != hook.default_conn_name:
            raise DexRefusal(
                "credentials", f"Airflow has no connection {conn_id!r}. Correct --conn-id."
            ) from None
        source, login = discovery.discover(conn_id, connection_name)
        return source, login.copy
    return "Airflow connection", parameters_of(hook)
