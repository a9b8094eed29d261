"""The entry point of `airflow-dex`."""

from __future__ import annotations

import gc
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from airflow_dex import __version__
from airflow_dex.cli.command import JSON
from airflow_dex.cli.groups import by_group, group_help


def parser() -> ArgumentParser:
    root = ArgumentParser("airflow-dex", description="Hard Snowflake budgets for Airflow.")
    root.add_argument("--version", action="version", version=__version__)
    top = root.add_subparsers(required=True, metavar="COMMAND")
    for name, group in by_group().items():
        parent = top
        if " " in group[0].name:
            parent = top.add_parser(name, help=group_help(group)).add_subparsers(
                required=True, metavar="COMMAND"
            )
        for command in group:
            leaf = parent.add_parser(command.name.split()[-1], help=command.help, description=command.help)
            leaf.set_defaults(command=command)
            for flags, options in (*command.arguments, JSON):
                leaf.add_argument(*flags, **options)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    # As Airflow's own command does, look for connections in its database too.
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
    # Airflow logs to standard output, which is for the result.
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "ERROR")
    # Imports and large results make many objects that stay, so the default of 700 wastes up to a quarter of the time.
    gc.set_threshold(100_000)
    args = parser().parse_args(argv)
    try:
        return int(args.command(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # As with `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
