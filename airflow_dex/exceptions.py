"""The one error that every refusal is, and its stable codes."""

from __future__ import annotations

import re
from typing import Literal, cast, get_args

Code = Literal[
    # The guard
    "not_read_only",
    "multiple_statements",
    "timeout_change",
    "warehouse_not_listed",
    "outside_spend",
    "dynamic_sql",
    "source_not_allowed",
    "scope_invalid",
    "sql_too_large",
    "sql_malformed",
    # The set-up
    "policy_invalid",
    "no_budget",
    "no_warehouse",
    "warehouse_not_found",
    "warehouse_unsupported",
    "no_auto_suspend",
    "credentials",
    "not_gated",
    "ledger_not_shared",
    # The budget
    "budget_spent",
    "budget_too_small",
    "estimate_over_budget",
    "killed_at_budget",
    "task_timeouts",
    "plan_over_budget",
    # Checks and commands
    "preflight_failed",
    "verify_failed",
    "drift_found",
    "no_baseline",
    "profile_needed",
    "confirmation_needed",
    "bad_argument",
    "not_allowed",
    # Causes that pass by themselves
    "budget_held",
    "killed_by_holds",
    "waited_too_long",
    "ledger_unreachable",
    "ledger_too_new",
    "policy_unreachable",
    "snowflake_unreachable",
    "stopped",
]

_RETRYABLE = get_args(Code)[get_args(Code).index("budget_held") :]

Shortfall = tuple[float, float, float, float]
"""What would let a task run: the seconds and credits of its bill, and then those that its own budget lacks."""

RefusalArguments = tuple[Code, str, str | None, Shortfall | None]


class DexRefusal(Exception):
    """Work was refused or stopped. The message gives the cause, the figures and the fix."""

    def __init__(
        self, code: Code, message: str, budget: str | None = None, shortfall: Shortfall | None = None
    ) -> None:
        super().__init__(code, message, budget, shortfall)
        self.code = code
        self.message = message
        self.shortfall = shortfall
        self.budget = budget
        """The one that was too small, by its key in the policy or as "task". None if more would not have helped."""

    @classmethod
    def found_in(cls, text: str) -> DexRefusal | None:
        """The refusal that a driver's error quotes, as one does that came through the proxy."""
        found = re.search(rf"\[({'|'.join(get_args(Code))})\] (.*)", text, re.DOTALL)
        return cls(cast("Code", found[1]), found[2]) if found else None

    def adding(self, words: str) -> DexRefusal:
        """The same, with more to say."""
        return DexRefusal(self.code, f"{self.message} {words}", self.budget, self.shortfall)

    def __str__(self) -> str:
        return f"[{self.code}] {self.message}"

    @property
    def retryable(self) -> bool:
        """Whether the same work may pass later with nothing changed."""
        return self.code in _RETRYABLE
