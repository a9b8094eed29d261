"""Experiments on what reuse reads of a table. Each is named for its assumption, and returns the reading."""

from __future__ import annotations

import json

from snowflake.connector.errors import Error

from airflow_dex.core.reuse.reading import TOKEN
from airflow_dex.tools.selftest.lab import TABLE, Lab, Unexpected, Untested

_ONE, _OTHER = f"{TABLE}_one", f"{TABLE}_other"
_NO_WAREHOUSE = 606


def token_cost(lab: Lab) -> str:
    """In a session with no warehouse, what needs one fails, and so costs nothing."""
    cursor = lab.log_in(f"{TABLE}_none").cursor()
    if cursor.execute("select current_warehouse()").fetchone()[0]:
        raise Untested("a session could not be opened without a warehouse")
    cursor.execute(f"create temporary table {_ONE} (n int)")
    try:
        cursor.execute(f"select {TOKEN}('{_ONE}'), get_ddl('table', '{_ONE}')")
    except Error as error:
        if error.errno != _NO_WAREHOUSE:
            raise
        return "wakes"
    return "free"


def token(lab: Lab) -> str:
    lab.run(f"create temporary table {_ONE} (n int)")
    for change, rows in (
        (f"insert into {_ONE} values (1), (2)", 2),
        (f"update {_ONE} set n = 3 - n", 2),
        (f"truncate table {_ONE}", 0),
        (f"insert into {_ONE} values (1)", 1),
    ):
        if not _moves(lab, change) or _rows(lab) != rows:
            raise Unexpected(f"{change.split()[0].upper()} did not show in the token and the rows at once")
    if _moves(lab, "begin", f"delete from {_ONE} where n = 9", "rollback"):
        raise Unexpected("a transaction that was rolled back moved the token")
    return "shows"


def token_of_no_op(lab: Lab) -> str:
    return "moved" if _moves(lab, f"delete from {_ONE} where n = 9") else "kept"


def token_of_ddl(lab: Lab) -> str:
    lab.run(f"create temporary table {_OTHER} clone {_ONE}")
    is_inherited, before = _token(lab, _OTHER) == _token(lab), _created(lab)
    moved = _moves(lab, f"alter table {_ONE} swap with {_OTHER}")
    if not moved and _created(lab) == before:
        raise Unexpected("neither the token nor created_on showed a SWAP")
    return "kept" if is_inherited and not _moves(lab, f"alter table {_ONE} add column m int") else "moved"


def added_column(lab: Lab) -> str:
    lab.run(f"alter table {_ONE} add column added int")
    [(plan,)] = lab.run(f"explain using json select 1 from {_ONE} where added is not null")
    return "scanned" if json.loads(plan)["GlobalStats"]["partitionsAssigned"] else "pruned"


def _moves(lab: Lab, *statements: str) -> bool:
    before = _token(lab)
    lab.run(*statements)
    return _token(lab) != before


def _token(lab: Lab, table: str = _ONE) -> object:
    return lab.run(f"select {TOKEN}('{table}')")


def _shown(lab: Lab, column: str) -> object:
    cursor = lab.session.cursor().execute(f"show objects like '{_ONE}'")
    return cursor.fetchone()[[each.name for each in cursor.description].index(column)]


def _rows(lab: Lab) -> object:
    return _shown(lab, "rows")


def _created(lab: Lab) -> object:
    return _shown(lab, "created_on")
