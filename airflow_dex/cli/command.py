"""A subcommand as data, so that `airflow-dex` and `airflow dex` are built from one description."""

from __future__ import annotations

import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_dex.core.ledger import in_use
from airflow_dex.exceptions import DexRefusal

Argument = tuple[tuple[str, ...], dict[str, Any]]


def argument(*flags: str, **options: Any) -> Argument:
    return flags, options


JSON = argument("--json", action="store_true", help="Print JSON instead of a table.")
CONFIG = argument(
    "--config",
    type=Path,
    metavar="FILE",
    help="The policy file. By default Airflow's, or else dex.yml in the current folder.",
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
        from airflow_dex.integration.task import ledger_connection

        ledger_connection.is_command = True
        in_use.names.clear()
        try:
            _refuse_bytes(args)
            status, refusal = self.run(args), None
        except DexRefusal as error:
            status, refusal = 1, error
        for name in sorted(in_use.names):
            print(f"Ledger: {name}", file=sys.stderr)
        if refusal:
            if args.json:
                print(json.dumps({"refused": True, "code": refusal.code, "message": refusal.message}))
            print(refusal, file=sys.stderr)
        return status


def _refuse_bytes(args: Namespace) -> None:
    """Refuse an argument that is not UTF-8. Python keeps its bytes as surrogates, which cannot be printed or stored."""
    for value in vars(args).values():
        for text in map(str, value if isinstance(value, list | tuple) else [value]):
            if re.search("[\ud800-\udfff]", text):
                shown = os.fsencode(text).decode(errors="backslashreplace")
                raise DexRefusal(
                    "bad_argument",
                    f"The argument '{shown:.100}' is not UTF-8. Set the terminal to UTF-8, or rename the file.",
                )
