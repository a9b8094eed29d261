"""The same commands under `airflow dex`."""

from __future__ import annotations

import sys

from airflow.cli.cli_config import ActionCommand, Arg, GroupCommand

from airflow_dex.cli.command import JSON, Command
from airflow_dex.cli.groups import JOBS, by_first_word

_HELP = "Snowflake budgets and their ledger"


def get_commands() -> list[GroupCommand]:
    commands = [
        _group(word, found) if " " in found[0].name else _action(found[0])
        for word, found in by_first_word().items()
    ]
    # Airflow sorts its own list of the commands by name, so the jobs are shown above that list.
    jobs = "\n".join(f"{job}: {', '.join(words)}" for job, words in JOBS.items())
    return [GroupCommand("dex", _HELP, commands, description=f"{_HELP}\n\n{jobs}")]


def _group(word: str, commands: list[Command]) -> GroupCommand:
    actions = [_action(command) for command in commands]
    return GroupCommand(word, f"Subcommands: {', '.join(action.name for action in actions)}.", actions)


def _action(command: Command) -> ActionCommand:
    arguments = [Arg(flags, **options) for flags, options in (*command.arguments, JSON)]
    return ActionCommand(
        command.name.split()[-1], command.help, lambda args: sys.exit(command(args)), arguments
    )
