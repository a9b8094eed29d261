"""Finds the commands, and groups them by their first word."""

from __future__ import annotations

import importlib
import pkgutil

from airflow_dex.cli import commands
from airflow_dex.cli.command import Command


def by_group() -> dict[str, list[Command]]:
    """Every command, under its first word."""
    groups: dict[str, list[Command]] = {}
    for module in pkgutil.iter_modules(commands.__path__):
        for command in importlib.import_module(f"{commands.__name__}.{module.name}").COMMANDS:
            groups.setdefault(command.name.split()[0], []).append(command)
    return dict(sorted(groups.items()))


def group_help(group: list[Command]) -> str:
    return "Subcommands: " + ", ".join(command.name.split()[-1] for command in group) + "."
