"""Finds the commands, and groups them by job for `--help` and the manual."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from airflow_dex.cli import commands
from airflow_dex.cli.command import Command

JOBS = {
    "Budgets and spend": (
        "status",
        "policy",
        "top-up",
        "withdraw",
        "mode",
        "ledger",
        "report",
        "advise",
        "reconcile",
        "exec",
    ),
    "Setting up": ("init", "setup-sql", "replay", "schema", "ungated", "selftest"),
    "Checking dbt and SQL": ("doctor", "plan", "verify", "mutate", "guard", "estimate"),
    "Exploring data": ("inventory", "profile", "relationships", "query", "cluster", "snapshot", "check"),
    "Sandbox and demo": ("demo", "ui", "sandbox"),
}
"""Each job's heading and the first words of its commands, in the order in which they are shown."""


@cache
def by_first_word() -> dict[str, list[Command]]:
    """Map each first word to its command, or to its subcommands, as `ledger` has."""
    found: dict[str, list[Command]] = {}
    for module in pkgutil.iter_modules(commands.__path__):
        for command in importlib.import_module(f"{commands.__name__}.{module.name}").COMMANDS:
            found.setdefault(command.name.split()[0], []).append(command)
    return dict(sorted(found.items()))


def by_job() -> dict[str, list[Command]]:
    """Map each job's heading to its commands."""
    return {job: [each for word in words for each in by_first_word()[word]] for job, words in JOBS.items()}
