"""The arguments that tell a command of a dbt project."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_dex.cli.command import CONFIG, CONNECTION, argument
from airflow_dex.cli.extras import needs

if TYPE_CHECKING:
    from airflow_dex.dbt_tools.project import Project
    from airflow_dex.dbt_tools.site import Confirm, Site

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
    argument("--vars", type=lambda text: _mapping(text), default={}, metavar="YAML", help="As dbt's --vars."),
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
    from airflow_dex.dbt_tools.project import Profile, Project, Selection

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
def site_of(args: Namespace) -> Iterator[Site]:
    from airflow_dex.billing.budgets import Work
    from airflow_dex.cli.policy import policy_path
    from airflow_dex.cli.terminal import terminal
    from airflow_dex.dbt_tools.site import Site
    from airflow_dex.policy import file

    with needs("cosmos"), terminal(args) as session:
        # A run that has not started has its whole run_ceiling.
        work = Work(vars(args).get("dag", ""), run_id=session.job.gate.new_id())
        policy = file.read(policy_path(args.config)).policy(work.dag_id, args.conn_id)
        yield Site(session.job, session.conn_id, session.parameters, session.link, policy, work)


def confirmation(args: Namespace, site: Site) -> Confirm:
    from airflow_dex.cli.confirm import confirmed
    from airflow_dex.cli.terminal import Terminal

    session = Terminal(site.job, site.conn_id, site.parameters, site.link, "")
    return lambda quote: confirmed(args, session, quote)


def _mapping(text: str) -> dict[str, object]:
    from ruamel.yaml import YAML, YAMLError

    try:
        if isinstance(found := YAML(typ="safe", pure=True).load(text), dict):
            return found
    except YAMLError:
        pass
    raise ArgumentTypeError("Write a YAML mapping, such as '{start: 7}'.")
