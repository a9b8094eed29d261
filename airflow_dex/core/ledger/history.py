"""How long statements took before, for the estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from sqlalchemy import bindparam, select

from airflow_dex.core.estimator import Sample, Statement
from airflow_dex.core.ledger.batch import Batch
from airflow_dex.core.ledger.schema import samples

_COLUMNS = ("seconds", "at", "killed", *(field.name for field in fields(Statement)))
_LATEST = {
    name: select(*samples.c[_COLUMNS])
    .where(samples.c.account == bindparam("account"), samples.c[name] == bindparam("key"))
    .order_by(samples.c.at.desc())
    .limit(20)
    for name in ("fingerprint", "node")
}


def add(batch: Batch, account: str, new: Sequence[Sample]) -> None:
    rows = (
        {"account": account, **vars(s.statement), "seconds": s.seconds, "at": s.at, "killed": s.killed}
        for s in new
    )
    batch.insert(samples, *rows)


def of(batch: Batch, account: str, statement: Statement) -> list[Sample]:
    """Return the latest runs of this statement with any literals; failing that, of its node's similar statements."""
    found = _latest(batch, account, "fingerprint", statement.fingerprint)
    if found or not statement.node:
        return found
    return [
        s for s in _latest(batch, account, "node", statement.node) if s.statement.writes == statement.writes
    ]


def _latest(batch: Batch, account: str, column: str, key: str) -> list[Sample]:
    rows = batch.read(_LATEST[column], account=account, key=key)
    return [Sample(Statement(*known), seconds, at, bool(killed)) for seconds, at, killed, *known in rows]
