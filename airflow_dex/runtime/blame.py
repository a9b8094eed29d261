"""Which budget a refusal was about."""

from __future__ import annotations

from collections.abc import Iterable

from airflow_dex.gate.refusals import OWN

OUT_OF_BUDGET = frozenset({"budget_spent", "budget_too_small", "estimate_over_budget", "killed_at_budget"})


def budget_behind(code: str, message: str, shared: Iterable[str]) -> str | None:
    """One of the `shared` names, or the task's own; None if more budget would not have helped.

    >>> budget_behind("budget_spent", "budgets.ml is 9 s, with 9 s charged.", ["budgets.m", "budgets.ml"])
    'budgets.ml'
    """
    if code not in OUT_OF_BUDGET:
        return None
    named = [name for name in shared if f"{name} is " in message or f"{name} (" in message]
    is_own = any(words in message for words in ("task's budget", "its budget of", f"all that {OWN} ("))
    return max(named, key=len, default=OWN if is_own else None)
