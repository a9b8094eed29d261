"""ALTER USER and ALTER ACCOUNT, for the defaults that a session inherits, and DESCRIBE USER."""

from __future__ import annotations

from airflow_dex.sandbox import parameters
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader

_OF_A_USER = ("DEFAULT_ROLE", "DEFAULT_WAREHOUSE")


@handles("ALTER (USER|ACCOUNT)", ddl=True)
def alter(run: Execution, reader: Reader) -> Result:
    is_user = reader.expect("ALTER USER", "ALTER ACCOUNT") == "ALTER USER"
    values = run.account.users[reader.name()] if is_user else run.account.parameters
    setting = reader.expect("SET", "UNSET") == "SET"
    given, unset = (reader.assignments(), []) if setting else ({}, reader.names())
    reader.end()
    run.access.require("MANAGE GRANTS", "ACCOUNT")
    values |= {
        name: str(value) if is_user and name in _OF_A_USER else parameters.checked(name, value)
        for name, value in given.items()
    }
    for name in unset:
        values.pop(name, None)
    return Result.status()


@handles("(DESC|DESCRIBE) USER")
def describe(run: Execution, reader: Reader) -> Result:
    reader.expect("DESC USER", "DESCRIBE USER")
    name = reader.name()
    reader.end()
    if name != run.session.user:
        run.access.require("MANAGE GRANTS", "ACCOUNT")
    has_mfa = str(name in run.account.users_with_mfa).lower()
    rows = (("NAME", name, "null"), ("HAS_MFA", has_mfa, "false"))
    return Result.of(
        "property, value, default",
        [dict(zip(("property", "value", "default"), row, strict=True)) for row in rows],
    )
