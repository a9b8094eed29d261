"""A subcommand as data, so that `airflow-dex` and `airflow dex` are built from one description."""

from __future__ import annotations

import importlib
import json
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_dex.cli import commands
from airflow_dex.exceptions import DexRefusal

Argument = tuple[tuple[str, ...], dict[str, Any]]


def argument(*flags: str, **options: Any) -> Argument:
    return flags, options


JSON = argument("--json", action="store_true", help="Print JSON instead of a table.")
CONFIG = argument(
    "--config", type=Path, metavar="FILE", help="The policy file, in place of [dex] config_file."
)
CONNECTION = argument("--conn-id", default="snowflake_default", help="The Airflow connection to Snowflake.")


@dataclass(frozen=True)
class Command:
    name: str
    """One word, or a group's name and a word."""
    help: str
    run: Callable[[Namespace], int]
    arguments: tuple[Argument, ...] = ()

    def __call__(self, args: Namespace) -> int:
        try:
            return self.run(args)
        except DexRefusal as refusal:
            if args.json:
                print(json.dumps({"refused": True, "code": refusal.code, "message": refusal.message}))
            print(refusal, file=sys.stderr)
            return 1


def by_group() -> dict[str, list[Command]]:
    """Every command, under its first word."""
    groups: dict[str, list[Command]] = {}
    for module in pkgutil.iter_modules(commands.__path__):
        for command in importlib.import_module(f"{commands.__name__}.{module.name}").COMMANDS:
            groups.setdefault(command.name.split()[0], []).append(command)
    return dict(sorted(groups.items()))


def group_help(group: list[Command]) -> str:
    return "Subcommands: " + ", ".join(command.name.split()[-1] for command in group) + "."
