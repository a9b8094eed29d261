"""Reads and changes the deployment's Variables in Airflow's own database, whatever a secrets backend holds.

`Variable.get` would not do: it reports an error as "not found", and a task would then take another policy.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sqlalchemy import inspect, make_url, select

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.task import parent
from airflow_dex.integration.task.paths import option

POLICY = "dex_policy"
IDENTITY = "dex_identity"
"""Holds the publisher's key, so that the deployment's identity outlasts the other Variable."""


def supervisor() -> Any:
    """The channel to Airflow of a task, a trigger or a callback. None elsewhere, and under `dag.test()`."""
    line = _line()
    return None if is_dag_test() else line


def is_dag_test() -> bool:
    return type(_line()).__name__ == "InProcessSupervisorComms"


def has_database() -> bool:
    """Whether this process may try Airflow's database. Asking a SQLite file that is not there would create it."""
    address = option("database", "sql_alchemy_conn")
    if supervisor() or address.startswith("airflow-db-not-allowed"):
        return False
    return not address.startswith("sqlite") or Path(make_url(address).database or "").is_file()


def read(key: str) -> str | None:
    """Return a Variable's value. None if there is no such Variable, or no Airflow here."""
    try:
        if parent.address:  # A child's enforced work passes its parent's gate, which reads the switch.
            return parent.published_policy() if key == POLICY else None
        if supervisor():
            return _ask(key)
        return _select(key) if has_database() else None
    except DexRefusal:
        raise
    except Exception as error:
        raise DexRefusal(
            "policy_unreachable",
            f"Airflow did not give its Variable {key} ({type(error).__name__}). Check Airflow's API server and "
            "database, then retry.",
        ) from None


def change(key: str, description: str, revise: Callable[[str | None], str | None]) -> None:
    """Give a Variable the value that `revise` makes of its present one. None deletes it.

    No other caller overlaps this, except in a task, which cannot lock the row.
    """
    if line := supervisor():
        from airflow.sdk.execution_time import comms

        value = revise(read(key))
        gone = comms.DeleteVariable(key=key)
        line.send(gone if value is None else comms.PutVariable(key=key, value=value, description=description))
        return
    from airflow.models.variable import Variable
    from airflow.utils.session import create_session

    with create_session() as session:
        row = session.scalar(select(Variable).filter_by(key=key).with_for_update())
        present = row.val if row else None
        if (value := revise(present)) == present and not getattr(row, "team_name", None):
            return
        if row and value is None:
            session.delete(row)
        elif row:  # Once a team has written it, no other team could read it.
            row.val, row.description, row.team_name = value, description, None
        elif value is not None:
            session.add(Variable(key=key, val=value, description=description))


def _line() -> Any:
    return getattr(sys.modules.get(patches.RUNNER), "SUPERVISOR_COMMS", None)


def _ask(key: str) -> str | None:
    from airflow.sdk.execution_time import comms

    patches.require("Variables")
    answer = supervisor().send(comms.GetVariable(key=key))
    if isinstance(answer, comms.VariableResult):
        return answer.value
    if answer.error.name != "VARIABLE_NOT_FOUND":
        raise LookupError(answer.error)
    return None


def _select(key: str) -> str | None:
    from airflow.models.variable import Variable
    from airflow.utils.session import create_session

    with create_session(scoped=False) as session:
        if not inspect(session.connection()).has_table(Variable.__tablename__):
            return None
        row = session.scalar(select(Variable).filter_by(key=key))
        return row.val if row else None
