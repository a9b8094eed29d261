"""CREATE RESOURCE MONITOR. A monitor can be assigned to a warehouse, and never acts."""

from __future__ import annotations

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import ADMIN
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation


@handles(f"{CREATE} RESOURCE MONITOR", ddl=True)
def create(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "MONITOR"), reader.name()
    reader.expect("WITH")
    while reader.accept("CREDIT_QUOTA =", "FREQUENCY =", "START_TIMESTAMP =", "END_TIMESTAMP ="):
        reader.value()
    if reader.accept("TRIGGERS"):
        while reader.accept("ON"):
            reader.take("number")
            reader.expect(*(f"PERCENT DO {action}" for action in ("NOTIFY", "SUSPEND", "SUSPEND_IMMEDIATE")))
    reader.end()
    if run.session.user != ADMIN:
        raise errors.not_privileged("account")
    if kept := creation.keeps(name, exists=name in run.account.resource_monitors):
        return kept
    run.account.resource_monitors.add(name)
    return Result.status(f"Resource monitor {name} successfully created.")
