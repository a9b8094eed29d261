"""USE, ALTER and CREATE WAREHOUSE."""

from __future__ import annotations

from airflow_dex.guard import ddl, lexer
from airflow_dex.guard.review import Review
from airflow_dex.guard.step import Step
from airflow_dex.guard.verdict import Cost, WarehouseChange
from airflow_dex.guard.words import words

_ACTIONS = words("SUSPEND RESUME ABORT SET UNSET RENAME")


def use(review: Review, step: Step) -> None:
    warehouse = _name(step, 2)
    if not review.is_listed(warehouse):
        raise review.not_listed(step, 2, warehouse)
    _move(review, warehouse)


def alter(review: Review, step: Step, target: ddl.Head) -> None:
    start = 4 if target.conditional else 2
    named = step[start] not in _ACTIONS or step[start + 1] in _ACTIONS
    at = target.rest if named else start
    warehouse, action = _name(step, start) if named else None, step[at]
    if action == "RENAME":
        review.spend("warehouses", step, "Renaming a warehouse")
    is_listed = review.is_listed(warehouse) if named else not review.unlisted
    if not is_listed:
        if action in ("SUSPEND", "ABORT"):
            return
        if "warehouses" not in review.allow:
            raise review.not_listed(step, start, warehouse)
        review.outside.add("warehouses")
    elif warehouse is not None or not named:
        for each in [warehouse] if named else review.current:
            change = WarehouseChange(each, _settings(step, at), action == "RESUME", action == "SUSPEND")
            review.changes.append(change)


def create(review: Review, step: Step, target: ddl.Head) -> None:
    """Creating a warehouse starts it, and makes it the session's."""
    review.spend("warehouses", step, "CREATE WAREHOUSE")
    warehouse = target.name[-1] if target.name else None
    if not review.is_listed(warehouse):
        review.unlisted = step
        review.facts.update(runs_code=True, leaves_warehouse=None)
        return
    _move(review, warehouse)
    if warehouse is not None:
        review.changes.append(WarehouseChange(warehouse, _settings(step, target.rest - 1), resumes=True))


def _move(review: Review, warehouse: str | None) -> None:
    if review.certain:
        review.current, review.unlisted = {}, None
    review.current[warehouse] = None
    review.facts["leaves_warehouse"] = warehouse
    if warehouse is None:
        review.facts["runs_code"] = True
    if review.in_code:
        review.charge(Cost.BILLED)


def _name(step: Step, index: int) -> str | None:
    name = step.name_or_string(index)
    return name[0] if name and len(name) == 1 else None


def _settings(step: Step, at: int) -> tuple[tuple[str, str | None], ...]:
    if step[at + 1] == "TAG":
        return ()
    if step[at] == "UNSET":
        return tuple(
            (lexer.stored(token).upper(), None) for token in step.tokens[at + 1 :] if lexer.is_name(token)
        )
    return tuple(step.settings())
