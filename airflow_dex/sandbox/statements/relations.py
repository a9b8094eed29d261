"""DROP, UNDROP, RENAME, SWAP and COMMENT for tables and views. None of them touches a row."""

from __future__ import annotations

from dataclasses import replace

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name, Table, View, securable
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements import ddl
from airflow_dex.sandbox.statements.alter_columns import alter_columns, position


@handles("DROP (TABLE|VIEW)", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    reader.expect("DROP")
    kind, optional = reader.expect("TABLE", "VIEW"), reader.accept("IF EXISTS")
    name = run.qualify(reader.path())
    reader.accept("CASCADE", "RESTRICT")
    reader.end()
    with run.account.changed:
        if not ddl.find(run, name, kind):
            return ddl.already_dropped(kind.title(), str(name), optional)
        _owned(run, name, kind)
        if name not in run.session.temporary:
            ddl.keep_for_undrop(run, name)
        ddl.remove(run, name)
    return Result.status(f"{name.name} successfully dropped.")


@handles("UNDROP TABLE", ddl=True)
def undrop(run: Execution, reader: Reader) -> Result:
    reader.expect("UNDROP TABLE")
    name = run.qualify(reader.path())
    reader.end()
    with run.account.changed:
        schema = run.catalog.schema(name, write=True)
        if name.name in schema.relations:
            raise errors.exists(name.name)
        if name.name not in schema.dropped:
            raise errors.missing("Table", str(name))
        run.access.require("CREATE TABLE", "SCHEMA", *name[:2])
        schema.relations[name.name] = schema.dropped.pop(name.name)
        run.access.own("TABLE", *name, grants_of=name)
        ddl.note_ddl(run, schema.relations[name.name])
    return Result.status(f"Table {name.name} successfully restored.")


@handles("ALTER (TABLE|VIEW)", ddl=True)
def alter(run: Execution, reader: Reader) -> Result:
    reader.expect("ALTER")
    kind, optional = reader.expect("TABLE", "VIEW"), reader.accept("IF EXISTS")
    name = run.qualify(reader.path())
    if kind == "TABLE" and reader.at("RENAME TO") and isinstance(ddl.find(run, name), View):
        kind = "VIEW"  # the one change that ALTER TABLE makes to a view
    if optional and not ddl.find(run, name, kind):
        return Result.status()
    relation = _owned(run, name, kind)
    if kind == "VIEW" and reader.at("SWAP"):
        raise errors.syntax("unexpected 'SWAP'")
    if move := reader.accept("RENAME TO", "SWAP WITH"):
        other = run.qualify(reader.path())
        reader.end()
        with run.account.changed:
            (rename if move == "RENAME TO" else _swap)(run, name, other, kind)
    elif reader.accept("SET COMMENT ="):
        relation.comment = _last_string(reader)
    elif isinstance(relation, Table) and reader.accept("SET CHANGE_TRACKING ="):
        relation.change_tracking = reader.expect("TRUE", "FALSE") == "TRUE"
        reader.end()
    elif isinstance(relation, Table) and reader.accept("CLUSTER BY"):
        keys = reader.group()
        reader.end()
        relation.cluster_by = f"LINEAR({', '.join(keys)})"
    else:
        alter_columns(run, reader, relation, str(name))
    ddl.note_ddl(run, relation)
    return Result.status()


@handles("COMMENT ON (TABLE|VIEW|COLUMN)", ddl=True)
def comment(run: Execution, reader: Reader) -> Result:
    reader.expect("COMMENT ON")
    kind, path = reader.expect("TABLE", "VIEW", "COLUMN"), reader.path()
    reader.expect("IS")
    text = _last_string(reader)
    if kind == "COLUMN":
        table = run.writable_table(run.qualify(path[:-1]), OWNERSHIP)
        index = position(table.columns, path[-1])
        table.columns[index] = replace(table.columns[index], comment=text)
    else:
        _owned(run, run.qualify(path), kind).comment = text
    return Result.status()


def rename(run: Execution, name: Name, new: Name, kind: str) -> None:
    relation, temporary = _owned(run, name, kind), name in run.session.temporary
    relations = run.catalog.schema(new, write=True).relations
    if new in run.session.temporary if temporary else new.name in relations:
        raise errors.exists(new.name)
    if not temporary:
        run.access.require(f"CREATE {securable(relation)}", "SCHEMA", *new[:2])
        run.access.exchange(securable(relation), name, new)
    ddl.remove(run, name)
    ddl.put(run, new, relation, temporary=temporary)


def _swap(run: Execution, one: Name, other: Name, kind: str) -> None:
    first, second, temporary = _owned(run, one, kind), _owned(run, other, kind), run.session.temporary
    if (one in temporary) != (other in temporary):
        message = "Swapping of a temporary table with another non-temporary table is not allowed."
        raise errors.SqlError(1486, "42601", message)
    if one not in temporary:
        run.access.exchange(securable(first), one, other)
    ddl.put(run, one, second, temporary=one in temporary)
    ddl.put(run, other, first, temporary=one in temporary)
    ddl.note_ddl(run, second)


def _owned(run: Execution, name: Name, kind: str) -> Table | View:
    if relation := ddl.find(run, name, kind):
        run.access.require(OWNERSHIP, securable(relation), *name)
        return relation
    raise errors.missing(kind.title(), str(name))


def _last_string(reader: Reader) -> str:
    text = reader.take("string").value
    reader.end()
    return text
