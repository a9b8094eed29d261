"""How long statements took before, for the estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from sqlalchemy import Connection, bindparam, select

from airflow_dex.estimator.estimate import Sample, Statement
from airflow_dex.ledger.schema import samples

_LATEST = {
    column: select(samples)
    .where(samples.c.account == bindparam("account"), samples.c[column] == bindparam("key"))
    .order_by(samples.c.at.desc())
    .limit(20)
    for column in ("fingerprint", "node")
}


def add(connection: Connection, account: str, new: Sequence[Sample]) -> None:
    rows = [
        {"account": account, **vars(s.statement), "seconds": s.seconds, "at": s.at, "killed": s.killed}
        for s in new
    ]
    if rows:
        connection.execute(samples.insert(), rows)


def of(connection: Connection, account: str, statement: Statement) -> list[Sample]:
    """The latest runs of this statement with any literals; failing that, of its node's like statements."""
    rows = connection.execute(
        _LATEST["fingerprint"], {"account": account, "key": statement.fingerprint}
    ).all()
    if not rows and statement.node:
        rows = connection.execute(_LATEST["node"], {"account": account, "key": statement.node}).all()
        rows = [row for row in rows if row.writes == statement.writes]
    return [
        Sample(Statement(*(getattr(row, f.name) for f in fields(Statement))), row.seconds, row.at, row.killed)
        for row in rows
    ]
