"""`guard`: would this SQL be let through?"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from airflow_dex.cli import output, sql_file
from airflow_dex.cli.command import CONFIG, Command, argument
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Access, Sources, check, parse_name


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
    for number, sql in enumerate(sql_file.statements(args.file), 1):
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


_SCHEMA = argument(
    "--schema", type=parse_name, default=(), metavar="DB.SCHEMA", help="Where unqualified names lie."
)
_POLICY = (
    CONFIG[0],
    {**CONFIG[1], "help": "A policy file, whose lists of warehouses and sources then apply."},
)

COMMANDS = [
    Command(
        "guard", "Check a file of SQL, offline.", guard, (sql_file.FILE, sql_file.ACCESS, _POLICY, _SCHEMA)
    )
]
