"""The arguments that describe a dbt project to a command."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_dex.cli.command import CONFIG, CONNECTION, argument, needs

if TYPE_CHECKING:
    from airflow_dex.tools.context import ToolContext
    from airflow_dex.tools.dbt.project import Project

PROJECT = (
    argument(
        "--project-dir", type=Path, metavar="DIR", help="The dbt project. By default, the current folder."
    ),
    argument(
        "--dbt", default="dbt", metavar="PATH", help="The dbt executable, which may be in another virtualenv."
    ),
    argument(
        "--profiles-dir",
        type=Path,
        metavar="DIR",
        help="Take the target from this profiles.yml, not the policy.",
    ),
    argument("--target", help="The dbt target's name. By default the profile's own, or prod."),
    argument(
        "--vars", type=lambda text: _yaml_mapping(text), default={}, metavar="YAML", help="As dbt's --vars."
    ),
    CONFIG,
    CONNECTION,
)
SELECTION = (
    argument("--manifest", type=Path, metavar="FILE", help="Read this manifest.json, and do not run dbt."),
    argument("-s", "--select", action="extend", nargs="+", default=[], help="As dbt's --select."),
    argument("--exclude", action="extend", nargs="+", default=[], help="As dbt's --exclude."),
    argument("--selector", help="As dbt's --selector."),
)
DAG = argument("--dag", default="", metavar="ID", help="Use this DAG's overrides and named budgets.")


def folder_of(args: Namespace) -> Path | None:
    return args.project_dir or (Path() if Path("dbt_project.yml").exists() else None)


def project_of(args: Namespace) -> Project:
    from airflow_dex.tools.dbt.project import Profile, Project, Selection

    given = vars(args)
    return Project(
        folder_of(args) or (None if given.get("manifest") else Path()),
        given.get("manifest"),
        args.dbt,
        Profile(target=args.target, file=args.profiles_dir and args.profiles_dir / "profiles.yml"),
        Selection(tuple(given.get("select", ())), tuple(given.get("exclude", ())), given.get("selector")),
        vars=args.vars,
    )


@contextmanager
def context_of(args: Namespace) -> Iterator[ToolContext]:
    """Log in, and yield a context with the policy and budgets of a new run of --dag."""
    from airflow_dex.cli.login import logged_in
    from airflow_dex.core.policy.labels import Labels
    from airflow_dex.tools.reports.budgets import of_dag, seen_tasks

    with needs("cosmos"), logged_in(args) as context:
        gate_context, dag_id = context.gate_context, vars(args).get("dag", "")
        # A run that has not started has its whole run_ceiling.
        in_force = gate_context.live.in_force()
        context.task_key = in_force.key(dag_id, run_id=gate_context.gate.clock.new_id())
        # A command has no DAG object, so it goes by the labels that the DAG's tasks last had.
        labels = of_dag(seen_tasks(context.database, in_force, dag_id)) if dag_id else Labels()
        context.policy = in_force.policy(dag_id, args.conn_id, labels)
        yield context


def _yaml_mapping(text: str) -> dict[str, object]:
    from ruamel.yaml import YAML, YAMLError

    try:
        if isinstance(found := YAML(typ="safe", pure=True).load(text), dict):
            return found
    except YAMLError:
        pass
    raise ArgumentTypeError("Write a YAML mapping, such as '{start: 7}'.")
