"""`demo`: the example DAGs on the sandbox."""

from __future__ import annotations

import sys
from argparse import Namespace
from importlib import import_module

from airflow_dex.cli import output
from airflow_dex.cli.command import Command
from airflow_dex.cli.extras import needs


def demo(args: Namespace) -> int:
    with needs("demo"):
        import_module("dbt.adapters.snowflake.__version__")
        from airflow_dex.tools.demo.tour import tour

    result = tour(lambda line: print(line, file=sys.stderr, flush=True))
    if args.json:
        output.print_json(result)
        return 0 if result["as_expected"] else 1

    print(f"\nThe run of tpch_pipeline ended in {result['run_state']}.\n")
    figures = (("estimated_seconds", 2), ("statement_seconds", 2), ("billed_seconds", 2), ("credits", 4))
    output.print_table(
        ["Task", "Warehouse", ">Estimate s", ">Statements s", ">Billed s", ">Credits"],
        (
            (t["task_id"], t["warehouse"], *(output.figure(t[key], n) for key, n in figures))
            for t in result["tasks"]
        ),
    )
    print("\nA task is billed the seconds that it added: the first on a warehouse pays its idle tail.\n")
    ledger, meter = result["ledger_seconds"], result["metered_seconds"]
    rows = ((name, output.figure(ledger[name]), output.figure(meter[name])) for name in meter)
    output.print_table(["Warehouse", ">Ledger s", ">Sandbox's meter s"], rows)
    for title, key in (("A runaway query", "runaway"), ("A task that does not fit", "refused")):
        print(f"\n{title}:\n  {result[key]['summary']}\n  {result[key]['server']}")
    return 0 if result["as_expected"] else 1


COMMANDS = [Command("demo", "Run the example DAGs against the sandbox, and show what they cost.", demo)]
