"""USE, ALTER and CREATE WAREHOUSE."""

from __future__ import annotations

from airflow_dex.guard import ddl, lexer
from airflow_dex.guard.review import Review
from airflow_dex.guard.step import Step
from airflow_dex.guard.verdict import Cost, WarehouseChange
from airflow_dex.guard.words import words

_ACTIONS = words("SUSPEND RESUME ABORT SET UNSET RENAME")
_STOPS = words("SUSPEND ABORT DISABLE")


def use(review: Review, step: Step) -> None:
    warehouse = _name(step, 2)
    if warehouse is None and review.is_lone and review.listed:
        return  # The answer says where the session is, and its next statement is judged by that.
    if not review.is_listed(warehouse):
        raise review.not_listed(step, 2, warehouse)
    review.named |= {warehouse: None} if warehouse else {}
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
        if action in _STOPS:
            return
        if "warehouses" not in review.allow:
            raise review.not_listed(step, start, warehouse)
        review.spend("warehouses", step, "")
    elif warehouse is not None or not named:
        review.named |= {warehouse: None} if warehouse and action not in _STOPS else {}
        for each in [warehouse] if named else review.current:
            review.changes.append(WarehouseChange(each, _settings(step, at), resumes=action == "RESUME"))


def create(review: Review, step: Step, target: ddl.Head) -> None:
    """Creating a warehouse starts it, and makes it the session's."""
    warehouse, is_there = (
        target.name[-1] if target.name else None,
        target.conditional and review.exists(target),
    )
    if not is_there:
        review.spend("warehouses", step, "CREATE WAREHOUSE")
    if not review.is_listed(warehouse):
        review.unlisted = step
        review.facts.update(runs_code=True, leaves_warehouse=None)
        return
    if is_there:  # Whether that moves the session too is not documented.
        review.current[warehouse] = None
        return
    _move(review, warehouse)
    if warehouse is not None:
        implied = (("WAREHOUSE_TYPE", "ADAPTIVE"),) if target.kind == "ADAPTIVE WAREHOUSE" else ()
        settings = (*implied, *_settings(step, target.rest - 1))
        review.changes.append(WarehouseChange(warehouse, settings, resumes=True, creates=True))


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
