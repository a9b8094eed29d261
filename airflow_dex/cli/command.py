"""A subcommand as data, so that `airflow-dex` and `airflow dex` are built from one description."""

from __future__ import annotations

import getpass
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_dex.core.ledger import in_use
from airflow_dex.exceptions import DexRefusal

Argument = tuple[tuple[str, ...], dict[str, Any]]


def argument(*flags: str, **options: Any) -> Argument:
    """Record the arguments of an `add_argument` call, for either parser to make later."""
    return flags, options


def with_help(original: Argument, text: str) -> Argument:
    flags, options = original
    return flags, {**options, "help": text}


JSON = argument("--json", action="store_true", help="Print JSON instead of a table.")
CONFIG = argument(
    "--config",
    type=Path,
    metavar="FILE",
    help="A policy file. By default the policy in force, or else dex.yml in the current folder.",
)
DEPLOYMENT = argument(
    "--deployment", metavar="NAME", help="Its name or identity. By default, this Airflow's."
)
ANY_DEPLOYMENT = argument(
    "--deployment", metavar="NAME", help="Its name or identity, or `all`. By default, this Airflow's."
)
CONNECTION = argument("--conn-id", default="snowflake_default", help="The Airflow connection to Snowflake.")
SCOPE = argument("--scope", action="append", help="Narrow snowflake.databases. May be repeated.")


@dataclass(frozen=True)
class Command:
    name: str
    """One word, or two for a subcommand such as `ledger list`."""
    help: str
    run: Callable[[Namespace], int]
    arguments: tuple[Argument, ...] = ()

    def __call__(self, args: Namespace) -> int:
        """Run the command and return its exit status. A refusal is printed, and gives 1."""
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


def who(args: Namespace) -> str:
    """Return the user to record: whoever triggered the admin DAG, or else the operating system's user."""
    return getattr(args, "who", None) or getpass.getuser()


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Turn a missing module inside the block into advice to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SystemExit(
            f"This command needs {error.name}. Install airflow-dex with its `{extra}` extra: pip install '.[{extra}]'"
        ) from None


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
