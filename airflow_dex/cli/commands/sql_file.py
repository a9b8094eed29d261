"""`guard` and `estimate`: would a file of SQL be allowed, and what would it cost? No warehouse wakes."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, SCOPE, Command, argument, with_help
from airflow_dex.core.billing.amounts import show_cost
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Access, Sources, check, parse_name, split

_FILE = argument("file", type=Path, metavar="FILE", help="A file of SQL statements, or - for standard input.")
_ACCESS = argument("--access", choices=["read", "write"], help="By default, the policy's default_access.")


def guard(args: Namespace) -> int:
    from airflow_dex.core.policy import file

    rules: dict[str, Any] = {}
    access: Access = args.access or "read"
    if args.config:
        listed = file.read(args.config).policy().snowflake
        access = args.access or listed.default_access
        sources = Sources(listed.readable, *args.schema[:2])
        rules = {"warehouses": listed.warehouses, "allow": listed.allow_outside_spend, "sources": sources}

    results = []
    for number, sql in enumerate(_read_statements(args.file), 1):
        try:
            found = {"allowed": True, "cost": check(sql, access, **rules).cost.name.lower()}
        except DexRefusal as refusal:
            found = {"allowed": False, "code": refusal.code, "message": refusal.message}
        results.append({"statement": number, **found})
    allowed = all(result["allowed"] for result in results)
    if args.json:
        output.print_json({"allowed": allowed, "access": access, "statements": results})
    else:
        rows = ((r["statement"], r.get("code", "allowed"), r.get("cost"), r.get("message")) for r in results)
        output.print_table([">Statement", "Verdict", "Cost", "Why"], rows)
    return 0 if allowed else 1


def warehouse(name: str) -> str:
    return parse_name(name)[-1]


def estimate(args: Namespace) -> int:
    from airflow_dex.cli.login import logged_in
    from airflow_dex.integration.task.options import Options

    statements = _read_statements(args.file)
    with logged_in(args) as context:
        quote = context.quote(statements, Options(args.access or "write", scope=args.scope), args.warehouse)
    if args.json:
        output.print_json(quote)
        return 0
    figures = ("estimated_seconds", "low", "high")
    rows = [
        (
            s["statement"],
            s["warehouse"],
            *(output.figure(s[key], 2) for key in figures),
            s["estimate_quality"],
            s["bytes"],
        )
        for s in quote["statements"]
    ]
    rows += [
        ("uptime", name, output.figure(s, 2), None, None, None, None) for name, s in quote["uptime"].items()
    ]
    output.print_table(["Statement", "Warehouse", ">Seconds", ">Low", ">High", "Basis", ">Bytes"], rows)
    unknown = f", and {quote['unknown']} statement(s) of unknown cost" if quote["unknown"] else ""
    print(f"\nIn all: {show_cost(quote)}{unknown}")
    return 0


def _read_statements(path: Path) -> list[str]:
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise DexRefusal(
            "bad_argument", f"{path} cannot be read ({error.strerror}). Check the path."
        ) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise DexRefusal("sql_malformed", f"{path} is not UTF-8 text. Save it as UTF-8.")
    return split(text)


_SCHEMA = argument(
    "--schema", type=parse_name, default=(), metavar="DB.SCHEMA", help="Where unqualified names lie."
)
_POLICY = with_help(CONFIG, "A policy file, whose lists of warehouses and sources then apply.")
_ESTIMATE = (
    _FILE,
    with_help(_ACCESS, "By default, write: nothing is run."),
    argument("--warehouse", type=warehouse, help="A listed warehouse, in place of the pinned one."),
    SCOPE,
    CONFIG,
    CONNECTION,
)
COMMANDS = [
    Command("guard", "Check a file of SQL, offline.", guard, (_FILE, _ACCESS, _POLICY, _SCHEMA)),
    Command("estimate", "Price a file of SQL, for free.", estimate, _ESTIMATE),
]
