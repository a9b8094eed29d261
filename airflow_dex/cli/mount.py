"""The same commands under `airflow dex`."""

from __future__ import annotations

import sys

from airflow.cli.cli_config import ActionCommand, Arg, GroupCommand

from airflow_dex.cli.command import JSON, Command
from airflow_dex.cli.groups import by_group, group_help


def get_commands() -> list[GroupCommand]:
    commands = [
        GroupCommand(name, group_help(group), [_action(command) for command in group])
        if " " in group[0].name
        else _action(group[0])
        for name, group in by_group().items()
    ]
    return [GroupCommand("dex", "Snowflake budgets and their ledger", commands)]


def _action(command: Command) -> ActionCommand:
    arguments = [Arg(flags, **options) for flags, options in (*command.arguments, JSON)]
    return ActionCommand(
        command.name.split()[-1], command.help, lambda args: sys.exit(command(args)), arguments
    )
