"""The forms of ALTER TABLE that add, drop, rename or change columns."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Table, View
from airflow_dex.sandbox.data.columns import Column, quote
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.sql.definitions import read_columns
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.create_relation import with_declared


def alter_columns(run: Execution, reader: Reader, relation: Table | View, name: str) -> None:
    verb = reader.expect("ADD", "DROP", "RENAME", "ALTER", "MODIFY")
    items = reader.group() if reader.at("(") else Reader(f"({reader.rest()}\n)").group()
    reader.end()
    if isinstance(relation, View):
        columns = _altered(run, relation.columns, verb, items)[0]
        if [c.definition for c in columns] != [c.definition for c in relation.columns]:
            raise errors.not_modelled("changing a view's columns, other than their comments")
        relation.columns = columns
        return
    with closing(run.new_transaction()) as transaction:
        run.lock(transaction, relation, name)
        with relation.latch:
            columns, kept = _altered(run, relation.columns, verb, items)
            storage = run.engine.create(with_declared(columns, []))
            values = ", ".join(f"{quote(old)} AS {quote(new)}" for new, old in kept.items())
            run.engine.execute(
                f"INSERT INTO {storage.name} BY NAME SELECT {values} FROM {relation.storage.name}"
            )
            relation.columns, relation.storage = columns, storage


def position(columns: list[Column], name: str) -> int:
    for index, column in enumerate(columns):
        if column.name == name:
            return index
    raise errors.invalid_identifier(name)


def _altered(
    run: Execution, before: list[Column], verb: str, items: list[str]
) -> tuple[list[Column], dict[str, str]]:
    """The new columns, and the former name of each one that keeps its values."""
    columns, kept = list(before), {column.name: column.name for column in before}
    for item in map(Reader, items):
        item.accept("COLUMN")
        if verb == "ADD":
            added = read_columns(run, [item.rest()])
            if not added or not added[0].type:
                raise errors.not_modelled("ALTER TABLE ... ADD of anything but a column")
            columns += [replace(column, is_added=True) for column in added]
            continue
        index = position(columns, item.name())
        if verb == "DROP":
            del kept[columns.pop(index).name]
        elif verb == "RENAME":
            item.expect("TO")
            new = item.name()
            kept[new] = kept.pop(columns[index].name)
            columns[index] = replace(columns[index], name=new)
        else:
            columns[index] = _changed(run, item, columns[index])
        item.end()
    return columns, kept


def _changed(run: Execution, item: Reader, column: Column) -> Column:
    if item.accept("COMMENT"):
        return replace(column, comment=item.take("string").value)
    if change := item.accept("SET NOT NULL", "NOT NULL", "DROP NOT NULL"):
        return replace(column, nullable=change == "DROP NOT NULL")
    item.accept("SET DATA TYPE", "TYPE")
    new = read_columns(run, [f"C {item.rest()}"])[0]
    if (new.family, new.scale) != (column.family, column.scale) or (new.length or 0) < (column.length or 0):
        message = (
            f"cannot change column {column.name} from type {column.declared_type} to {new.declared_type}"
        )
        raise errors.SqlError(2108, "22000", f"SQL compilation error: {message}")
    return replace(column, type=new.type, declared_length=new.declared_length)
