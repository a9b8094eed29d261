"""The guard's two questions about a request: may it run, and what does it read?"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import ddl, read_only
from airflow_dex.guard.names import Name
from airflow_dex.guard.reads import reads
from airflow_dex.guard.review import Known, Review
from airflow_dex.guard.rules import judge
from airflow_dex.guard.script import Statement, statements
from airflow_dex.guard.sources import Sources
from airflow_dex.guard.spend import OUTSIDE_SPEND
from airflow_dex.guard.text import Text
from airflow_dex.guard.verdict import Access, Verdict

_EVERYTHING, _NOTHING = Sources(), Known()


def check(
    sql: str,
    access: Access = "read",
    *,
    warehouses: Collection[str] | None = None,
    allow: Collection[str] = (),
    sources: Sources | None = None,
    known: Known = _NOTHING,
    collects: bool = False,
) -> Verdict:
    """Say what a request costs and does, or raise ``DexRefusal``.

    ``warehouses`` holds the listed ones, as stored names or patterns; with None, write access admits any.
    ``allow`` names kinds of ``OUTSIDE_SPEND``, and ``sources`` limits what is read.
    With ``collects``, the verdict names what is read even where nothing limits that.

    >>> check("show tables; -- free").cost.name
    'FREE'
    >>> check("select 1 ->> delete from t")
    Traceback (most recent call last):
    airflow_dex.exceptions.DexRefusal: [not_read_only] Line 1: DELETE is not read-only. ...
    """
    if access not in ("read", "write"):
        raise DexRefusal("policy_invalid", f'access is {access!r}. Make it "read" or "write".')
    if unknown := [kind for kind in allow if kind not in OUTSIDE_SPEND]:
        raise DexRefusal(
            "policy_invalid",
            f"snowflake.allow_outside_spend has {unknown[0]!r}. Choose from {', '.join(OUTSIDE_SPEND)}.",
        )
    review = Review(access, warehouses, allow, sources or _EVERYTHING, known)
    review.reader.collects = collects
    text = Text(sql)
    found = statements(text)
    review.is_lone = len(found) == 1 and not (found[0].block or found[0].chain)
    if access == "read":
        read_only.require(review, text, found)
    for statement in found:
        judge(review, statement)
    if found and found[0].steps:
        review.facts["explainable"] = len(found) == 1 and _has_plan(found[0])
    return review.verdict(len(found))


def relations(sql: str, database: str | None = None, schema: str | None = None) -> tuple[Name, ...]:
    """The full names that a request reads, in order. Names that cannot be known are left out.

    >>> relations("with c as (select * from orders) select * from c join raw..fx", "SHOP", "SALES")
    (('SHOP', 'SALES', 'ORDERS'), ('RAW', 'PUBLIC', 'FX'))
    """
    review = Review("write", None, OUTSIDE_SPEND, Sources((), database, schema), _NOTHING)
    review.reader.collects = True
    with suppress(DexRefusal):
        for statement in statements(Text(sql)):
            judge(review, statement)
    return tuple(review.reader.read)


def _has_plan(statement: Statement) -> bool:
    step = statement.steps[0]
    # EXPLAIN fails on INFORMATION_SCHEMA.
    if (
        statement.block
        or statement.chain
        or not step.words.isdisjoint(("INFORMATION_SCHEMA", '"INFORMATION_SCHEMA"'))
    ):
        return False
    if step.verb in ("UPDATE", "DELETE", "MERGE"):
        return True
    is_query = step.verb in ("SELECT", "INSERT") or (step.verb == "CREATE" and ddl.head(step).kind == "TABLE")
    return is_query and next(reads(step), None) is not None
