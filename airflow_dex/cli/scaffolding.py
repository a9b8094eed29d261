"""`init --dbt`: writes a dbt project and its DAG. It is apart from `init` because its imports are slow."""

from __future__ import annotations

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from airflow.providers.common.compat.sdk import conf
from snowflake.connector.errors import Error

from airflow_dex.cli import output
from airflow_dex.cli.login import logged_in
from airflow_dex.cli.policy import live_policy
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import display
from airflow_dex.tools.scaffold import run
from airflow_dex.tools.scaffold.files import TARGET, Scaffold


def init_dbt(args: Namespace) -> int:
    scaffold = _scaffold(args)
    written, warnings = run.write(scaffold), _warnings(scaffold, args)
    schemas = [display(*schema) for schema in scaffold.schemas]
    if args.json:
        output.print_json(
            {"dag_id": scaffold.name, "files": written, "schemas": schemas, "warnings": warnings}
        )
        return 0
    check = ["airflow-dex", "doctor", "--project-dir", str(scaffold.folder), "--target", TARGET]
    if args.conn_id != "snowflake_default":
        check += ["--conn-id", args.conn_id]
    if args.config:
        check += ["--config", str(args.config)]
    print(*(f"Wrote {path}" for path in written), sep="\n")
    print(f"\nThe DAG {scaffold.name} builds in {', '.join(schemas)}. Check it with:\n{shlex.join(check)}")
    for warning in warnings:
        print(f"Warning: {output.one_line(warning)}", file=sys.stderr)
    return 0


def _scaffold(args: Namespace) -> Scaffold:
    dags = Path(conf.get("core", "dags_folder") or "").expanduser()
    folder = Path(args.dbt).expanduser() if args.dbt else dags / "dbt" / "analytics"
    name, in_force = run.name_for(folder), live_policy(args.config).in_force()
    has_policy = args.config or in_force.main.content is not None
    policy = in_force.policy(name, args.conn_id) if has_policy else Policy()
    # A module in the DAGs folder hides any package of the same name.
    dag_file = args.dag_file or dags / f"{name}_dag.py"
    return Scaffold(folder, dag_file, name, args.conn_id, *run.dev_target(policy), args.layered_schemas)


def _warnings(scaffold: Scaffold, args: Namespace) -> list[str]:
    try:
        with logged_in(args) as context:
            return run.warnings(scaffold, context)
    except (DexRefusal, Error) as error:
        return [f"Snowflake was not asked whether those schemas are empty: {error}"]
