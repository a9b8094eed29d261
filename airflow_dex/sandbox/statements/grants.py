"""CREATE ROLE, GRANT, REVOKE and SHOW GRANTS."""

from __future__ import annotations

from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import securable
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import IMPORTED, OWNERSHIP, PRIVILEGES, VIEWERS, Path, Role
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import OWNER, Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation

Securable = tuple[str, Path]
_HEADER = "created_on:time, privilege, granted_on, name, granted_to, grantee_name, grant_option, granted_by"
_NAMES = sorted({OWNERSHIP, IMPORTED, *(name for names in PRIVILEGES.values() for name in names)})
_PLURALS = [f"{kind}S" for kind in ("SCHEMA", "TABLE", "VIEW", "DYNAMIC TABLE", "DBT PROJECT", "TASK")]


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
    with run.account.changed:
        if reader.accept("ROLE"):
            _grant_role(run, reader, granting=granting)
        elif reader.accept("DATABASE ROLE"):
            viewer = _viewer(reader.path())
            role = _grantee(run, reader, granting=granting)
            reader.end()
            run.access.require("MANAGE GRANTS", "ACCOUNT")
            (role.grant if granting else role.revoke)("USAGE", *viewer)
        else:
            _grant_privileges(run, reader, granting=granting)
    return Result.status()


@handles("SHOW GRANTS")
def show_grants(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW GRANTS")
    rows: list[dict[str, Any]] = []
    with run.account.changed:
        if is_on := reader.expect("TO ROLE", "ON") == "ON":
            names, objects = sorted(run.access.roles), [_securable(run, reader)]
        else:
            names, objects = [reader.name()], _everything(run)
        reader.end()
        for name in names:
            if name == "PUBLIC" and name not in run.access.roles:
                continue
            role = _role(run, name)
            held = [(privilege, *each) for each in objects for privilege in _listed(role, *each)]
            held += [] if is_on else [("USAGE", "ROLE", (each,)) for each in sorted(role.inherits)]
            rows += (
                {
                    "created_on": role.created_on,
                    "privilege": privilege,
                    "granted_on": kind.replace(" ", "_"),
                    "name": ".".join(path) or run.account.name,
                    "granted_to": "ROLE",
                    "grantee_name": name,
                    "grant_option": str(privilege == OWNERSHIP).lower(),
                    "granted_by": OWNER,
                }
                for privilege, kind, path in held
            )
    return Result.of(_HEADER, rows)


@handles("SHOW FUTURE GRANTS")
def show_future_grants(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW FUTURE GRANTS IN")
    with run.account.changed:
        _, place = _securable(run, reader)
        reader.end()
        rows = [
            {
                "created_on": role.created_on,
                "privilege": privilege,
                "grant_on": kind.replace(" ", "_"),
                "name": ".".join((*place, f"<{kind.replace(' ', '_')}>")),
                "grant_to": "ROLE",
                "grantee_name": name,
                "grant_option": "false",
            }
            for name, role in sorted(run.access.roles.items())
            for (kind, path), privileges in role.future.items()
            if path == place
            for privilege in sorted(privileges)
        ]
    return Result.of("created_on:time, privilege, grant_on, name, grant_to, grantee_name, grant_option", rows)


def _listed(role: Role, kind: str, path: Path) -> list[str]:
    """List a role's privileges on an object, as SHOW GRANTS does.

    An owner's other privileges are not listed. A role that holds everything is listed as an owner too.
    """
    if not role.holds_by_default:
        return [each for each in (OWNERSHIP, *PRIVILEGES[kind]) if (each, kind, path) in role.decided]
    held = [each for each in PRIVILEGES[kind] if role.holds(each, kind, path)]
    is_owner = len(held) == len(PRIVILEGES[kind]) and kind not in ("ACCOUNT", "DATABASE ROLE")
    return [OWNERSHIP, *held] if is_owner else held


def _grant_role(run: Execution, reader: Reader, *, granting: bool) -> None:
    _role(run, name := reader.name())
    if reader.accept("TO USER"):  # Every user has every role.
        reader.name()
        grantee = None
    else:
        grantee = _grantee(run, reader, granting=granting)
    reader.end()
    run.access.require("MANAGE GRANTS", "ACCOUNT")
    if grantee:
        grantee.inherits = grantee.inherits | {name} if granting else grantee.inherits - {name}


def _grant_privileges(run: Execution, reader: Reader, *, granting: bool) -> None:
    named: list[str] = []
    if not reader.accept("ALL PRIVILEGES", "ALL"):
        while not named or reader.accept(","):
            named.append(reader.expect(*_NAMES))
    reader.expect("ON")
    if which := reader.accept("ALL", "FUTURE"):
        kind = reader.expect(*_PLURALS).removesuffix("S")
        reader.expect("IN")
        _, path = _securable(run, reader)
        paths = [each for found, each in _everything(run) if found == kind and each[: len(path)] == path]
    else:
        kind, path = _securable(run, reader)
        paths = [path]
    role = _grantee(run, reader, granting=granting)
    outbound = reader.accept("COPY CURRENT GRANTS", "REVOKE CURRENT GRANTS") if OWNERSHIP in named else None
    reader.end()
    privileges = named or PRIVILEGES[kind]
    _check_privileges(run, named, kind, path, is_transfer=granting and which != "FUTURE")
    if which == "FUTURE" or not all(each and run.access.may(OWNERSHIP, kind, *each) for each in paths):
        run.access.require("MANAGE GRANTS", "ACCOUNT")
    if which == "FUTURE":
        had = role.future.get((kind, path), set())
        role.future[kind, path] = had.union(privileges) if granting else had.difference(privileges)
        return
    for each in paths:
        if OWNERSHIP in privileges:
            _disown(run, kind, each, outbound)
        for privilege in privileges:
            (role.grant if granting else role.revoke)(privilege, kind, each)


def _check_privileges(run: Execution, named: list[str], kind: str, path: Path, *, is_transfer: bool) -> None:
    database = run.account.catalog.databases.get(path[0]) if path and kind != "WAREHOUSE" else None
    is_imported = bool(database and database.read_only)
    if named == [IMPORTED] and kind == "DATABASE" and is_imported:
        return
    if is_imported and run.account.strict_roles:
        raise errors.syntax(f"an imported database takes only {IMPORTED}")
    if named == [OWNERSHIP] and is_transfer:
        return
    if unknown := set(named) - set(PRIVILEGES[kind]):
        raise errors.not_modelled(f"this use of the privilege {min(unknown)} on a {kind.lower()}")


def _disown(run: Execution, kind: str, path: Path, outbound: str | None) -> None:
    for role in run.access.roles.values():
        role.revoke(OWNERSHIP, kind, path)
        if outbound == "REVOKE CURRENT GRANTS":
            role.take(kind, path)


def _grantee(run: Execution, reader: Reader, *, granting: bool) -> Role:
    reader.expect("TO" if granting else "FROM")
    reader.accept("ROLE")
    return _role(run, reader.name())


def _role(run: Execution, name: str) -> Role:
    if name not in run.access.roles:
        raise errors.missing("Role", name)
    return run.access.roles[name]


def _viewer(path: Path) -> Securable:
    if path not in [("SNOWFLAKE", name) for name in VIEWERS]:
        raise errors.not_modelled(f"the database role {'.'.join(path)}")
    return "DATABASE ROLE", path


def _securable(run: Execution, reader: Reader) -> Securable:
    kind = reader.accept(*PRIVILEGES)  # dbt leaves it out for a table or a view.
    if kind == "ACCOUNT":
        return kind, ()
    if kind == "WAREHOUSE":
        return kind, (run.find_warehouse(reader.name()).name,)
    if kind == "DATABASE ROLE":
        return _viewer(reader.path())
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
    if kind == "DBT PROJECT":
        run.catalog.dbt_project(name)
        return kind, name
    return securable(run.relation(name)), name


def _everything(run: Execution) -> list[Securable]:
    catalog = run.account.catalog
    found: list[Securable] = [("ACCOUNT", ())]
    found += [("WAREHOUSE", (name,)) for name in sorted(run.account.warehouses)]
    found += [("DATABASE ROLE", ("SNOWFLAKE", name)) for name in VIEWERS]
    found += [("DATABASE", (name,)) for name in sorted(catalog.databases)]
    for path, schema in sorted(catalog.schemas().items()):
        found += [] if path[1] == "INFORMATION_SCHEMA" else [("SCHEMA", path)]
        found += [("TASK", (*path, name)) for name in schema.tasks]
        found += [("DBT PROJECT", (*path, name)) for name in schema.dbt_projects]
    return found + [(securable(relation), name) for name, relation in catalog.relations().items()]
