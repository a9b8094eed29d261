"""Compares a period's bill with an earlier one's, by DAG and model, and names each large change's likely cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import structs
from sqlalchemy import select

from airflow_dex.core.figures import causes, reused, uses
from airflow_dex.core.figures.bill import Bill, Row, Scope, ranked
from airflow_dex.core.figures.causes import Cause, Effects, Work
from airflow_dex.core.figures.money import PRICED
from airflow_dex.core.figures.periods import Span
from airflow_dex.core.figures.shares import shares_of
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger.dag_keys import matching
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import SHARE_KEYS, entries
from airflow_dex.core.ledger.trends import MIN_JUMP

_OF_ITSELF, _OF_ALL, _SLIGHT = 0.2, 0.1, 0.01
"""A change is large at this fraction of its own earlier cost, or of the whole bill; but never below the third."""

_USUAL_ENTRIES = 40
_BY = ("dag_id", "task_id", "model", "warehouse", "fingerprints")


@dataclass
class Change:
    """The change in cost of a model or a task; or, with `parts`, of a DAG or of all DAGs."""

    dag_id: str = ""
    task_id: str = ""
    model: str = ""
    money: tuple[Row, Row] = field(
        default_factory=lambda: (dict.fromkeys(PRICED, 0.0), dict.fromkeys(PRICED, 0.0))
    )
    """The PRICED figures, before and after."""
    work: tuple[Work, Work] = field(default_factory=lambda: (Work(), Work()))
    parts: Sequence[Change] = ()
    """The changes that add up to this one, the largest first."""
    is_large: bool = False
    idle_of_warehouse: float | None = None
    """The change in its warehouse's idle credits, less what longer or shorter statements there have filled or left."""

    @property
    def name(self) -> str:
        return self.model or self.task_id or self.dag_id

    @property
    def credits(self) -> float:
        return float(self.money[1]["credits"] - self.money[0]["credits"])

    @cached_property
    def effects(self) -> Effects:
        if self.parts:
            return causes.total([part.effects for part in self.parts])
        found, there = causes.effects(*self.work), self.idle_of_warehouse
        if there is not None and found.get("idle") and there / found["idle"] < 0.5:
            found["other_work"] = found.pop("idle")
        return found

    @property
    def cause(self) -> Cause | None:
        """The likeliest cause. None unless the change is large."""
        return causes.likeliest(self.effects) if self.is_large else None

    @property
    def why(self) -> str:
        if not (cause := self.cause):
            return ""
        alike = [
            each for each in self._leaves if each.effects.get(cause, 0) / self.credits > _SLIGHT
        ] or self._leaves
        most = max(alike, key=lambda each: each.effects.get(cause, 0) / self.credits)
        name = most.name if self.dag_id or not most.dag_id else f"{most.dag_id} / {most.name}"
        words = causes.sentence(cause, name or "work outside Airflow", *most.work, is_rise=self.credits > 0)
        return words + (
            f" The same goes for {len(alike) - 1:,} more." if alike[1:] and cause != "unknown" else ""
        )

    @property
    def _leaves(self) -> list[Change]:
        return [leaf for part in self.parts for leaf in part._leaves] or [self]


def compare(bill: Bill, before: Span, after: Span, scope: Scope) -> Change:
    """Return the whole change, whose parts are DAGs, whose parts are models and tasks."""
    spans, everybody = (before, after), Scope(deployment=scope.deployment)
    sides = [bill.shares(*span, _BY, scope) for span in spans]
    leaves, idle, billed = _leaves(sides), defaultdict[str, float](float), defaultdict[str, float](float)
    for side, span in enumerate(spans):
        for row in reused.in_span(bill.database, *span, scope):
            if leaf := leaves.get(_key(row)):
                leaf.work[side].reused_seconds += row["seconds"]
        for row in sides[side] if scope == everybody else bill.shares(*span, ("warehouse",), everybody):
            idle[row["warehouse"]] += row["idle_credits"] if side else -row["idle_credits"]
            billed[row["warehouse"]] += row["credits"] if side else -row["credits"]
    for leaf in leaves.values():
        name = leaf.work[1].warehouse
        leaf.idle_of_warehouse = causes.clamped(billed[name], idle[name])
    return _whole(leaves.values())


def of_try(
    database: Database, its: Sequence[Use], usual_before: float, usual_seconds: float = 0
) -> tuple[Cause, str]:
    """Compare the statements of one task's or node's latest try with those of its tries before a time.

    The sentence quotes `usual_seconds`, if that is given, in place of those tries' mean.
    """
    latest = max(its, key=lambda use: (use.try_number, use.opened))
    its, e = [use for use in its if use.try_number == latest.try_number], entries.c
    ours = (e.dag_id == latest.dag_key, e.task_id == latest.task_id, e.status == "success")
    ours += (e.node.in_({"", latest.model}), e.map_index == latest.map_index)  # type: ignore[assignment]
    recent = select(e.opened_at).where(*ours, e.opened_at < usual_before).order_by(e.opened_at.desc())
    with database.reading() as connection:
        since = min(connection.scalars(recent.limit(_USUAL_ENTRIES)), default=None)
    if since is None:
        return "unknown", "No cause is known: it has no success in an earlier run to compare with."
    before, after = (_a_try(each) for each in (uses.read(database, since, usual_before, *ours), its))
    if after.credits < (1 + _OF_ITSELF) * before.credits:
        return "unknown", "No cause is known: it had cost no more than its earlier tries did."
    cause = causes.likeliest(causes.effects(before, after))
    before.statement_seconds = usual_seconds or before.statement_seconds
    return cause, causes.sentence(cause, latest.model or latest.task_id, before, after)


def of_unsent(database: Database, refusal: Row) -> tuple[Cause, str]:
    """Explain a try that was refused before any of its statements ran. Only its warehouse is known."""
    e, ids = entries.c, {name: refusal[name] for name in ("deployment", "dag_id", "task_id", "node")}
    ran = select(e.warehouse, e.credits / e.billed_seconds).where(
        e.billed_seconds > 0, e.kind + "" == "settlement"
    )
    latest = ran.where(*matching(entries, **ids)).order_by(e.opened_at.desc()).limit(1)
    with database.reading() as connection:
        last, rate = connection.execute(latest).first() or ("", 0)
    seconds, credits = (refusal["detail"].get("shortfall") or (0, 0))[:2]
    if last and seconds and credits / seconds > (1 + _OF_ITSELF) * rate:
        now = f"{refusal['warehouse']} at {3600 * credits / seconds:.3g} credits an hour"
        return "size", f"A larger warehouse: it was to run on {now}, against {3600 * rate:.3g} on {last}."
    return "unknown", "No cause is known: none of its statements ran."


def of_jump(database: Database, jump: Row) -> str:
    ids = {name: jump[name] for name in ("deployment", "dag_id", "run_id", "task_id", "map_index", "node")}
    its = list(uses.read(database, **ids))
    return (
        of_try(database, its, jump["usual_at"], jump["usual_seconds"])[1]
        if its
        else "No cause is known: its entries have been pruned."
    )


def of_run(database: Database, its: Sequence[Use], **run: str) -> Change | None:
    """Compare a run with the one before it, in the tasks that it has got to. None for a DAG's first."""
    e, since = entries.c, min((use.opened for use in its), default=0)
    earlier = select(e.run_id).where(
        *matching(entries, run["deployment"], run["dag_id"]), e.run_id != run["run_id"]
    )
    earlier = earlier.where(
        e.task_id.in_({use.task_id for use in its}), e.opened_at < since, e.status == "success"
    )
    with database.reading() as connection:
        last = connection.scalar(earlier.order_by(e.opened_at.desc()).limit(1))
    if last is None:
        return None
    sides = [_rows(list(uses.read(database, **run | {"run_id": last}))), _rows(its)]  # type: ignore[arg-type]
    return _whole([leaf for leaf in _leaves(sides).values() if leaf.work[1].tries]).parts[0]


def _rows(found: Sequence[Use]) -> list[Row]:
    return ranked(SHARE_KEYS, shares_of(found))


def _a_try(found: Iterable[Use]) -> Work:
    """Return the mean statement cost of these windows' tries, with no idle time. A jump compares this figure."""
    work = Work()
    for row in _rows(
        [
            structs.replace(use, seconds=(ran := use.statement_seconds), credits=ran * use.rate / 3600)
            for use in found
        ]
    ):
        work.add(row)
    count = work.tries or 1
    means = {name: getattr(work, name) / count for name in ("credits", "statement_seconds")}
    # `bytes` and `tries_with_bytes` stay as they are, so `bytes_a_try` is still the mean.
    by_sql = {sql: seconds / count for sql, seconds in work.by_sql.items()}
    return structs.replace(
        work, **means, busy_seconds=means["statement_seconds"], idle_seconds=0, runs=1, tries=1, by_sql=by_sql
    )


def _key(row: Row) -> tuple[str, str, str]:
    """Return a row's key. A model has one key, whichever of its DAG's tasks built it."""
    return row["dag_id"], row["model"], "" if row["model"] else row["task_id"]


def _leaves(sides: Sequence[Sequence[Row]]) -> dict[tuple[str, str, str], Change]:
    found: dict[tuple[str, str, str], Change] = {}
    for side in (1, 0):
        for row in sides[side]:
            if not (leaf := found.get(key := _key(row))):
                leaf = found[key] = Change(row["dag_id"], row["task_id"], row["model"])
            leaf.work[side].add(row)
            for name in PRICED:
                leaf.money[side][name] += row[name]
    return found


def _whole(leaves: Iterable[Change]) -> Change:
    by_dag = defaultdict(list)
    for leaf in leaves:
        by_dag[leaf.dag_id].append(leaf)
    whole = summed([summed(its, dag_id) for dag_id, its in by_dag.items()])
    bill = max(side["credits"] for side in whole.money)
    for change in (whole, *whole.parts, *(leaf for its in by_dag.values() for leaf in its)):
        least = min(_OF_ITSELF * change.money[0]["credits"], _OF_ALL * bill)
        change.is_large = abs(change.credits) >= max(least, _SLIGHT * bill, MIN_JUMP)
    return whole


def summed(parts: Sequence[Change], dag_id: str = "") -> Change:
    before, after = (
        {name: sum(part.money[side][name] for part in parts) for name in PRICED} for side in (0, 1)
    )
    return Change(
        dag_id, money=(before, after), parts=sorted(parts, key=lambda part: (-abs(part.credits), part.name))
    )
