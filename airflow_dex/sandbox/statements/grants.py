"""CREATE ROLE, GRANT, REVOKE and SHOW GRANTS."""

from __future__ import annotations

from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import securable
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import PRIVILEGES, Role
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import OWNER, Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation

Securable = tuple[str, tuple[str, ...]]
_HEADER = "created_on:time, privilege, granted_on, name, granted_to, grantee_name, grant_option, granted_by"
_NAMES = sorted({name for names in PRIVILEGES.values() for name in names})


@handles(f"{CREATE} ROLE", ddl=True)
def create_role(run: Execution, reader: Reader) -> Result:
    creation, name = Creation.read(reader, "ROLE"), reader.name()
    if reader.accept("COMMENT ="):
        reader.take("string")
    reader.end()
    run.access.require("CREATE ROLE", "ACCOUNT")
    if kept := creation.keeps(name, exists=name in run.access.roles):
        return kept
    run.access.roles[name] = Role(holds_by_default=False)
    return Result.status(f"Role {name} successfully created.")


@handles("GRANT|REVOKE", ddl=True)
def grant(run: Execution, reader: Reader) -> Result:
    granting = reader.expect("GRANT", "REVOKE") == "GRANT"
    if reader.accept("ROLE"):
        return _grant_role(run, reader, granting=granting)
    privileges: list[str] = []
    if not reader.accept("ALL PRIVILEGES", "ALL"):
        while not privileges or reader.accept(","):
            privileges.append(reader.expect(*_NAMES))
    reader.expect("ON")
    kind, path = _securable(run, reader)
    reader.expect("TO" if granting else "FROM")
    reader.accept("ROLE")
    role = _role(run, reader.name())
    reader.end()
    if unknown := set(privileges) - set(PRIVILEGES[kind]):
        raise errors.not_modelled(f"the privilege {min(unknown)} on a {kind.lower()}")
    run.access.require("MANAGE GRANTS", "ACCOUNT")
    role.decided |= {(privilege, kind, path): granting for privilege in privileges or PRIVILEGES[kind]}
    return Result.status()


@handles("SHOW GRANTS")
def show_grants(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW GRANTS")
    if reader.expect("TO ROLE", "ON") == "ON":
        names, objects = sorted(run.access.roles), [_securable(run, reader)]
    else:
        names, objects = [reader.name()], _everything(run)
    reader.end()
    roles = {name: _role(run, name) for name in names}
    rows: list[dict[str, Any]] = [
        {
            "created_on": role.created_on,
            "privilege": privilege,
            "granted_on": kind,
            "name": ".".join(path) or run.account.name,
            "granted_to": "ROLE",
            "grantee_name": name,
            "grant_option": "false",
            "granted_by": OWNER,
        }
        for name, role in roles.items()
        for kind, path in objects
        for privilege in PRIVILEGES[kind]
        if role.holds(privilege, kind, path)
    ]
    return Result.of(_HEADER, rows)


def _grant_role(run: Execution, reader: Reader, *, granting: bool) -> Result:
    _role(run, name := reader.name())
    reader.expect("TO ROLE" if granting else "FROM ROLE")
    grantee = _role(run, reader.name())
    reader.end()
    run.access.require("MANAGE GRANTS", "ACCOUNT")
    grantee.inherits = grantee.inherits | {name} if granting else grantee.inherits - {name}
    return Result.status()


def _role(run: Execution, name: str) -> Role:
    if name not in run.access.roles:
        raise errors.missing("Role", name)
    return run.access.roles[name]


def _securable(run: Execution, reader: Reader) -> Securable:
    kind = reader.accept(*PRIVILEGES)  # dbt leaves it out for a table or a view.
    if kind == "ACCOUNT":
        return kind, ()
    if kind == "WAREHOUSE":
        return kind, (run.find_warehouse(reader.name()).name,)
    if kind == "DATABASE":
        run.catalog.database(database := reader.name())
        return kind, (database,)
    if kind == "SCHEMA":
        run.catalog.schema(name := run.qualify((*reader.path(), "")))
        return kind, name[:2]
    name = run.qualify(reader.path())
    if kind == "TASK":
        run.catalog.task(name)
        return kind, name
    return securable(run.relation(name)), name


def _everything(run: Execution) -> list[Securable]:
    catalog = run.account.catalog
    found: list[Securable] = [("ACCOUNT", ())]
    found += [("WAREHOUSE", (name,)) for name in sorted(run.account.warehouses)]
    for name, database in sorted(catalog.databases.items()):
        found.append(("DATABASE", (name,)))
        found += [
            ("SCHEMA", (name, each)) for each in sorted(database.schemas) if each != "INFORMATION_SCHEMA"
        ]
    return found + [(securable(relation), name) for name, relation in catalog.relations().items()]
