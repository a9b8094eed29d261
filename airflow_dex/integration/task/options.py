"""The arguments that our hook, operators and profile mapping add to the stock ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from airflow_dex.core.billing.amounts import Amount

if TYPE_CHECKING:
    from airflow_dex.guard import Access

OnRefusal = Literal["fail", "skip", "ask", "wait"] | None
Written = float | str | None

RESUME = "dex_answered"
"""The method in which a task resumes when its approval has been answered."""


@dataclass(frozen=True)
class Options:
    access: Access | None = None
    """"read" or "write". By default, the policy's `default_access`."""
    budget: Written = None
    """Caps the task's statement time, in place of the policy's `ceiling`."""
    scope: str | Sequence[str] | None = None
    """Narrows the policy's `databases`."""
    on_refusal: OnRefusal = None
    """By default, the policy's `budget.on_refusal`."""
    ignore_estimate: bool = False
    """Run up to the budget even if the estimate does not fit."""
    reuse_unchanged: bool | None = None
    """By default, the policy's `snowflake.reuse_unchanged`."""

    def __post_init__(self) -> None:
        if self.access not in (None, "read", "write"):
            raise ValueError(f'access is {self.access!r}. Use "read" or "write".')
        if self.on_refusal not in (None, "fail", "skip", "ask", "wait"):
            raise ValueError(f'on_refusal is {self.on_refusal!r}. Use "fail", "skip", "ask" or "wait".')
        if not isinstance(self.reuse_unchanged, bool | None):
            raise ValueError(f"reuse_unchanged is {self.reuse_unchanged!r}. Use True, False or None.")
        if self.budget is not None:
            try:
                Amount.parse(self.budget)
            except ValueError as error:
                raise ValueError(f"budget: {error}") from None


WRITE = Options(access="write")


def check_early(budget: object = None, **others: Any) -> None:
    """Check arguments as the DAG is imported. A budget that is a template is checked once it is rendered."""
    written = budget if isinstance(budget, (int, float, str)) and "{" not in str(budget) else None
    Options(budget=written, **others)
