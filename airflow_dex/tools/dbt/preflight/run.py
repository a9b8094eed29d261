"""Runs the checks in order, and skips those that depend on a failed one."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display
from airflow_dex.integration.gate_all import switch
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.options import Options
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build, load
from airflow_dex.tools.dbt.listing import Listing
from airflow_dex.tools.dbt.preflight import (
    deployment,
    features,
    freshness,
    places,
    policy,
    spending,
    staleness,
    statements,
    versions,
)
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning
from airflow_dex.tools.dbt.preflight.grants import Grants
from airflow_dex.tools.dbt.project import Project
from airflow_dex.tools.dbt.target import target_of


class Checklist:
    def __init__(self) -> None:
        self.found: dict[str, list[Finding]] = {}

    @contextmanager
    def step(self, name: str) -> Iterator[list[Finding]]:
        """A refusal inside becomes one of the step's findings."""
        findings = self.found.setdefault(name, [])
        try:
            yield findings
        except DexRefusal as refusal:
            findings.append(error(refusal.message))

    def check(self, name: str, findings: Iterable[Finding]) -> None:
        with self.step(name) as found:
            found.extend(findings)

    def add(self, name: str, findings: Iterable[Finding]) -> None:
        """Add the findings on a feature that may be off, and then has no row."""
        for finding in findings:
            self.found.setdefault(name, []).append(finding)


def preflight(
    log_in: Callable[[], AbstractContextManager[ToolContext]],
    project: Project | None,
    *,
    strict: bool = False,
    dags: Sequence[Any] = (),
    live: LivePolicy | None = None,
) -> dict[str, Any]:
    """`strict` fails on warnings too. The policy's patterns and the grants are held against Airflow's `dags`.

    The command gives its `live` policy, and has the deployment checked too.
    """
    checklist, context, build, is_command = Checklist(), None, None, bool(live)
    with ExitStack() as stack:
        with checklist.step("set-up"):
            context = stack.enter_context(log_in())
        if context:
            with checklist.step("policy") as found:
                in_force = context.gate_context.live.in_force()
                found += [
                    each for policies in in_force.files().values() for each in policy.notifiers(policies)
                ]
                found += [*policy.names(context), *map(warning, in_force.without_effect())]
                for policies in in_force.files().values():
                    found += [*policy.needs_of_airflow(policies), *policy.overrides(policies, context)]
                    found += policy.patterns(policies, dags) if dags else ()
                    found += policy.events(policies) if is_command else ()
                found += policy.bundles(in_force) if is_command else ()
            build = _check_account(checklist, context, project, dags, is_command=is_command)
    parsed_by = build.manifest.metadata.get("dbt_version") if build else None
    checklist.check("versions", versions.versions(project, parsed_by))
    if live:
        checklist.check("deployment", deployment.findings(live))
        if dags:
            checklist.check("reach", deployment.ungated(dags))
        if dags and switch.is_on():
            with suppress(DexRefusal):  # Other checks report a policy or a ledger that cannot be read.
                checklist.add("reach", deployment.unobserved(live, dags))
    checks = [
        {"check": name, "level": finding.level, "message": finding.message}
        for name, findings in checklist.found.items()
        for finding in dict.fromkeys(findings) or [Finding("ok", "")]
    ]
    failing = ("error", "warning") if strict else ("error",)
    return {"passed": not any(check["level"] in failing for check in checks), "checks": checks}


def _check_account(
    checklist: Checklist,
    context: ToolContext,
    project: Project | None,
    dags: Sequence[Any],
    *,
    is_command: bool,
) -> Build | None:
    [session] = context.account.metadata.rows(
        "select current_role() as role, current_secondary_roles() as more"
    )
    role, secondary = session["role"] or "PUBLIC", json.loads(session["more"] or "{}").get("roles") or ""
    listed, listing, build = context.policy.snowflake, Listing(context.account.metadata), None
    held = Grants(context.account.metadata.rows, role, secondary.split(","))
    used: list[str | None] = [*context.account.listed_warehouses()] or [None]
    schemas: dict[Name, set[str]] = {}
    if listed.dev_database and listed.dev_schema:
        schemas = {(listed.dev_database, listed.dev_schema): {"USAGE", "CREATE TABLE", "CREATE VIEW"}}
    elif listed.dev_database:
        schemas = {(listed.dev_database,): set()}
    if project:
        with checklist.step("profile") as found:
            found.extend(places.profile(context, target_of(project, context)))
            with checklist.step("manifest") as found:
                build = load(project, context)
                schemas = places.schemas_of(build)
                used = list(dict.fromkeys(map(build.target.warehouse_of, build.nodes)))
                if project.manifest and project.folder:
                    found.extend(staleness.manifest(build))

    options = project.options if project else Options()
    checklist.check("warehouse", spending.warehouses(context, used, role))
    checklist.check("warehouse", spending.acceleration(context, used, options))
    checklist.check("budget", spending.budgets(context, used, options))
    if is_command:
        checklist.check("set-up", places.of_connection(context, role))
        checklist.check("set-up", spending.ledger(context))
    if schemas:
        checklist.check("database", places.databases(context, schemas, role))
        checklist.check("grants", _if_grants_show(places.grants(context, schemas, held), role))
    if is_command and listed.databases:
        checklist.check("sources", places.listed_sources(context, listing, role))
        checklist.check("sources", places.future_grants(context, role))
    if build:
        checklist.check("grants", _if_grants_show(places.ownership(build, listing, held), role))
        checklist.check("sources", places.sources(context, build, listing, role))
        checklist.check("guard", statements.guarded(context, build))
        known = {node.relation for node in build.manifest.nodes.values() if node.relation}
        checklist.check("schemas", places.other_objects(schemas, known, listing))
    with suppress(DexRefusal):  # The ledger's own check reports that.
        checklist.add("reuse", freshness.tokens(context, build))
    if build:
        checklist.add("reuse", freshness.targets(context, build, dags))
    checklist.check("features", _if_grants_show(features.of_tasks(context, held, dags), role))
    checklist.check(
        "features", _if_grants_show(features.of_policy(context, held, with_notes=is_command), role)
    )
    return build


def _if_grants_show(findings: Iterable[Finding], role: str) -> Iterator[Finding]:
    try:
        yield from findings
    except ProgrammingError as failure:
        yield warning(
            f"SHOW GRANTS failed with error {failure.errno}. Check by hand what {display(role)} may do."
        )
