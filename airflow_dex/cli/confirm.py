"""Shows the estimate for a command's billed work, and asks the user to confirm it."""

from __future__ import annotations

import sys
from argparse import ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from airflow_dex.cli.command import argument
from airflow_dex.core.billing.amounts import Amount, Spend, show_cost
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.options import Options

if TYPE_CHECKING:
    from airflow_dex.core.policy.model import Policy


def _amount(written: str) -> str:
    try:
        Amount.parse(written)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    return written


CONFIRM = argument("--confirm", action="store_true", help="Spend without asking. Needs --budget.")
BUDGET = argument(
    "--budget", type=_amount, help="The most to spend, idle tail included; at most budget.ceiling."
)


def confirmed(args: Namespace, policy: Policy, quote: dict[str, Any]) -> Options:
    """Return options with the budget that the user agrees to, or refuse.

    `quote` has `billed_seconds`, `credits` and `dollars`.
    """
    ceiling = policy.budget_of(policy.budget.ceiling, "budget.ceiling")
    budget = policy.budget_of(args.budget, "--budget") or ceiling
    estimate = show_cost(quote)
    if budget and ceiling:
        second = Spend(1, quote["credits"] / quote["billed_seconds"] if quote["billed_seconds"] else 1 / 3600)
        if budget.value / budget.measure(second) > ceiling.value / ceiling.measure(second):
            raise DexRefusal(
                "not_allowed",
                f"--budget {budget} is above budget.ceiling ({ceiling}), which no command overrides. "
                f"Lower it, or raise the ceiling in {policy.source}.",
            )
    print(f"Estimate, with the warehouse's uptime: {estimate}", file=sys.stderr)
    if not (args.confirm and args.budget) and not (budget and says_yes(f"Spend up to {budget}?")):
        raise DexRefusal(
            "confirmation_needed",
            f"This would cost about {estimate}, and nothing was spent. To go ahead, add --confirm --budget N.",
        )
    return Options(budget=args.budget)


def says_yes(question: str) -> bool:
    """Ask the user a question. Without a terminal, the answer is no."""
    if not sys.stdin.isatty():
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
