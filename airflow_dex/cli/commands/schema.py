"""`schema`: the JSON Schema of the policy file."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from airflow_dex.cli.command import Command


def schema(args: Namespace) -> int:
    print((Path(__file__).parents[2] / "dex.schema.json").read_text(encoding="utf-8"), end="")
    return 0


COMMANDS = [Command("schema", "Print the JSON Schema of the policy file, for an editor.", schema)]
