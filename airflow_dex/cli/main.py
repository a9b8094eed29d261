"""The entry point of `airflow-dex`."""

from __future__ import annotations

import gc
import os
import sys
import textwrap
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import Any

from airflow_dex import __version__
from airflow_dex.cli.command import JSON, Command
from airflow_dex.cli.groups import by_first_word, by_job

_NAME_WIDTH, _LINE_WIDTH = 16, 78


def parser() -> ArgumentParser:
    root = ArgumentParser(
        "airflow-dex",
        description="Hard Snowflake budgets for Airflow.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    root.add_argument("--version", action="version", version=__version__)
    top = root.add_subparsers(
        required=True, metavar="COMMAND", help="One of those below. Each has its own --help."
    )
    # argparse can list subcommands only under one heading, so each job is an empty group that describes its own.
    for job, commands in by_job().items():
        root.add_argument_group(job, "\n".join(map(_help_line, commands)))
    for word, commands in by_first_word().items():
        if " " in commands[0].name:
            parent = top.add_parser(word).add_subparsers(required=True, metavar="COMMAND")
            for command in commands:
                _add_command(parent, command, help=command.help)
        else:
            _add_command(top, commands[0])
    return root


def _help_line(command: Command) -> str:
    name = command.name.ljust(_NAME_WIDTH)
    return textwrap.fill(command.help, _LINE_WIDTH, initial_indent=name, subsequent_indent=" " * len(name))


def _add_command(subparsers: Any, command: Command, **listing: str) -> None:
    """Add a command's parser. Only a command with `help` in `listing` is listed by argparse itself."""
    leaf = subparsers.add_parser(command.name.split()[-1], description=command.help, **listing)
    leaf.set_defaults(command=command)
    for flags, options in (*command.arguments, JSON):
        leaf.add_argument(*flags, **options)


def main(argv: Sequence[str] | None = None) -> int:
    # As Airflow's own command does, look for connections in its database too.
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
    # Airflow logs to standard output, which is for the result.
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "ERROR")
    # Imports and large results make long-lived objects. At the default of 700, gc takes up to a quarter of the time.
    gc.set_threshold(100_000)
    args = parser().parse_args(argv)
    try:
        return int(args.command(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
