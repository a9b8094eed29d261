"""Checks what the policy file names outside itself: notifiers, DAGs and warehouses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from glob import escape
from typing import Any, get_args

from airflow.sdk import BaseHook

from airflow_dex.core.billing.selection import Selection, matches
from airflow_dex.core.policy.file import PolicyFile
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Event, Team
from airflow_dex.core.snowflake import catalog
from airflow_dex.guard import display, has_pattern, is_among
from airflow_dex.integration.task import notifiers as notifying
from airflow_dex.integration.task import paths
from airflow_dex.integration.version_compat import (
    AIRFLOW_VERSION,
    CAN_RESCHEDULE_ANY_TASK,
    TELLS_TASKS_THEIR_TEAM,
)
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning


def notifiers(policies: PolicyFile) -> Iterator[Finding]:
    """Each is made as an alert would make it. Nothing is sent."""
    for policy in policies.each_policy():
        for configured in policy.alerts.notify:
            try:
                notifying.load(configured)
            except Exception as failure:
                cause = notifying.masked(repr(failure), configured.arguments)
                yield error(
                    f"{configured.notifier} cannot be loaded ({cause}), "
                    f"so no alert would be sent. Correct {policy.located('alerts.notify')}, or install its provider."
                )


def events(policies: PolicyFile) -> Iterator[Finding]:
    """Name the notifiers that get every kind of alert, which only their owner can tell from a mistake."""
    notify = (each for policy in policies.each_policy() for each in policy.alerts.notify)
    if unlimited := sorted({each.notifier for each in notify if not each.events}):
        yield Finding(
            "note",
            f"In {policies.path}, alerts.notify has no `events` for {', '.join(unlimited)}, so each kind of alert that "
            f"concerns its tasks is sent: {', '.join(get_args(Event))}. For thresholds alone, add `events: threshold`.",
        )


def bundles(in_force: InForce) -> Iterator[Finding]:
    """Say whose budgets are the deployment's, where the order of the bundles decides it."""
    (first, main), *others = in_force.files().items()
    following = [name for name in paths.bundle_names() if first and name not in in_force.sources]
    if not (others or following):
        return
    said = [f"The deployment's budgets are those of bundle {first}, the first with a policy file."]
    said += [f"The budgets of bundle {name} count only its own tasks." for name, _ in others]
    if following:
        said.append(f"With no file of their own, these bundles follow {first}'s: {', '.join(following)}.")
    if others:
        said.append(
            "To choose another file, list its bundle first in [dag_processor] dag_bundle_config_list."
        )
    is_upside_down = not main.budgets_at_top and any(own.budgets_at_top for _, own in others)
    if is_upside_down:
        said.insert(1, "Its file has no day or named budget, so none covers the whole deployment.")
    yield Finding("warning" if is_upside_down else "note", " ".join(said))


def needs_of_airflow(policies: PolicyFile) -> Iterator[Finding]:
    every = policies.each_policy()
    if not CAN_RESCHEDULE_ANY_TASK and any(
        section and section.on_refusal == "wait"
        for each in every
        for section in (each.budget, *each.budgets.values())
    ):
        yield error(
            f"`on_refusal: wait` needs Airflow 3.2, and this is {AIRFLOW_VERSION}. Upgrade, or remove it."
        )
    selectors = [
        *(whom for whom, _ in policies.overrides),
        *(whom for each in every for _, whom in each.selectors()),
    ]
    if not TELLS_TASKS_THEIR_TEAM and any(
        each.airflow_teams for each in (*selectors, *every[0].teams.values())
    ):
        yield error(
            f"On Airflow {AIRFLOW_VERSION}, `airflow_teams` matches no task. Name the teams' `bundles` instead."
        )


def patterns(policies: PolicyFile, dags: Sequence[Any]) -> Iterator[Finding]:
    """`dags` are Airflow's."""
    labels = [(dag.dag_id, Labels.of(task)) for dag in dags for task in dag.tasks]
    known = {
        "dags": ("DAG", {dag.dag_id for dag in dags}),
        "tasks": ("task", {each.task_id for _, each in labels}),
        "tags": ("DAG's tag", {tag for _, each in labels for tag in each.tags}),
        "owners": ("task's owner", {owner for _, each in labels for owner in each.owners}),
        "bundles": ("configured bundle", paths.bundle_names()),
    }

    def matching(key: str, pattern: str) -> Iterator[str]:
        """Most patterns are plain names, which need no search."""
        names = known[key][1]
        if pattern == escape(pattern):
            return iter([pattern] if pattern in names else [])
        return (name for name in names if matches(name, [pattern]))

    def unmatched(where: str, key: str, written: Sequence[str] | None) -> list[Finding]:
        what = known[key][0]
        return [
            warning(
                f"{where} has {pattern!r}, which matches no {what}. Correct it in {policies.path}; case matters."
            )
            for pattern in written or ()
            if next(matching(key, pattern), None) is None
        ]

    def check(where: str, whom: Team) -> list[Finding]:
        found = [each for key in known for each in unmatched(f"{where}.{key}", key, getattr(whom, key))]
        together = Selection(
            tuple(each for each in whom.written.items() if each[0] in known.keys() - {"bundles"})
        )
        named = (dag_id for pattern in whom.dags or ["*"] for dag_id in matching("dags", pattern))
        tasks = ((dag_id, stamp) for dag_id in named for stamp in stamps[dag_id])
        if found or not labels or any(together.selects(*task) for task in tasks):
            return found
        return [warning(f"No task matches all the keys of {where}. Split it, or correct one.")]

    stamps = defaultdict[str, list[str]](list)
    for dag_id, each in labels:
        stamps[dag_id].append(each.stamp())
    for index, (selector, _) in enumerate(policies.overrides):
        yield from check(f"overrides[{index}]", selector)
    checked = []
    for index, policy in enumerate(policies.each_policy()):
        for where, whom in (
            *policy.selectors(),
            *((f"teams.{name}", its) for name, its in policy.teams.items()),
        ):
            if (where, whom.written) not in checked:
                checked.append((where, whom.written))
                yield from check(f"overrides[{index - 1}].{where}" if index else where, whom)


def names(context: ToolContext) -> Iterator[Finding]:
    listed = context.policy.snowflake
    for key, what, parts in (
        ("other_warehouses", "warehouses", listed.other_warehouses),
        ("databases", "terse databases", [entry[0] for entry in listed.databases]),
    ):
        if wanted := [part for part in parts if has_pattern((part,))]:
            visible = [row["name"] for row in context.account.metadata.rows(f"show {what}")]
            for pattern in (each for each in wanted if not any(is_among(name, [each]) for name in visible)):
                yield warning(
                    f"snowflake.{key} has {display(pattern)}, which matches nothing that the role can see."
                )
    patterns = [entry[:2] for entry in listed.databases if entry[1:] and has_pattern(entry[:2])]
    schemas = catalog.schemas(context.account.metadata, (each[0] for each in patterns)) if patterns else {}
    for database, schema in patterns:
        inside = [name for key, names in schemas.items() if is_among(key, [database]) for name in names]
        if not any(is_among(name, [schema]) for name in inside):
            yield warning(
                f"snowflake.databases has {display(database, schema)}, which matches no schema that the role can see."
            )


def overrides(policies: PolicyFile, context: ToolContext) -> Iterator[Finding]:
    """An override for other connections may be for other accounts, so only its connections are looked for."""
    checked, overridden = set(context.policy.snowflake.warehouses), policies.each_policy()[1:]
    for name in policies.policy().snowflake.named_warehouses():  # Those of another bundle's file.
        if name not in checked and policies.policy().source != context.policy.source:
            checked.add(name)
            if context.account.metadata.warehouse(name) is None:
                yield warning(
                    f"{policies.path} names {display(name)}, which is no warehouse that the role can see."
                )
    for index, (selector, _) in enumerate(policies.overrides):
        for conn_id in (each for each in selector.connections or () if each == escape(each)):
            try:
                BaseHook.get_connection(conn_id)
            except Exception:
                yield warning(f"overrides[{index}].connections has {conn_id!r}, which is no connection here.")
        named = [] if selector.connections else overridden[index].snowflake.named_warehouses()
        for name in (each for each in named if each not in checked):
            checked.add(name)
            if context.account.metadata.warehouse(name) is None:
                yield warning(
                    f"overrides[{index}] names {display(name)}, which is no warehouse that the role can see."
                )
