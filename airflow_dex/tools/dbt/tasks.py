"""The bodies of the dbt operators' `execute` methods."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from snowflake.connector.errors import Error

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.policy.labels import Labels
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import kinds
from airflow_dex.integration.task.errors import SkippedRefusal
from airflow_dex.integration.task.gate_context import own_budget
from airflow_dex.integration.task.logins import parameters_of
from airflow_dex.integration.task.options import Options, Written
from airflow_dex.integration.task.task_context import gate_context_of
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import load
from airflow_dex.tools.dbt.plan.markdown import markdown
from airflow_dex.tools.dbt.plan.run import Pace, plan, refusal_of
from airflow_dex.tools.dbt.preflight.run import preflight
from airflow_dex.tools.dbt.project import Project, from_cosmos
from airflow_dex.tools.dbt.target import written_in_profile

log = logging.getLogger(__name__)

_MAX_NODES = 500
"""The most nodes in an XCom. The most expensive or the faulty ones come first."""

_TASK_STARTUP = 4.0
"""Seconds from the start of a Cosmos task to dbt's first statement."""


class _Task:
    def __init__(self, operator: Any, context: Any) -> None:
        self._operator, self._context = operator, context
        self.gate_context = gate_context_of(operator, context)
        self.project: Project = from_cosmos(
            operator.project_config,
            operator.profile_config,
            operator.execution_config,
            operator.render_config,
        )

    @contextmanager
    def log_in(self, budget: Written = None) -> Iterator[ToolContext]:
        profile = self._operator.profile_config
        conn_id = self._operator.conn_id or getattr(
            profile.profile_mapping or profile, "conn_id", "snowflake_default"
        )
        hook = SnowflakeHook(snowflake_conn_id=conn_id, role=written_in_profile(self.project)[1].get("role"))
        tool_context = ToolContext(self.gate_context, conn_id, parameters_of(hook), Options(budget=budget))
        try:
            tool_context.account.metadata.open()
        except AirflowNotFoundException:
            raise DexRefusal(
                "credentials", f"Airflow has no connection {conn_id!r}. Create it, with the type snowflake."
            ) from None
        except (Error, ValueError, TypeError, OSError) as error:
            log.error("The login failed: %s", error)
            raise DexRefusal(
                "credentials", f"The connection {conn_id!r} cannot log in; the log has the cause. Correct it."
            ) from None
        yield tool_context

    def publish(self, key: str, report: dict[str, Any], refusal: DexRefusal | None) -> None:
        """Push the report to XCom, then raise the refusal if there is one."""
        if "nodes" in report:
            report = {**report, "nodes": report["nodes"][:_MAX_NODES]}
        if report.get("before"):
            seconds = sorted(report["before"]["seconds_by_node"].items(), key=lambda pair: -(pair[1] or 0))
            report = {**report, "before": {**report["before"], "seconds_by_node": dict(seconds[:_MAX_NODES])}}
        self._context["ti"].xcom_push(key=key, value=report)
        if refusal:
            raise refusal


@contextmanager
def _running(operator: Any, context: Any) -> Iterator[_Task]:
    with gate_context_of(operator, context).running(Options(), runs_client=True):
        yield _Task(operator, context)


def run_preflight(operator: Any, context: Any) -> None:
    with _running(operator, context) as task:
        report = preflight(task.log_in, task.project, strict=operator.strict)
        for check in report["checks"]:
            log.info("%s: %s. %s", check["check"], check["level"], check["message"])
        failing = [c["message"] for c in report["checks"] if c["level"] == "error" or operator.strict]
        refusal = DexRefusal("preflight_failed", " ".join(filter(None, failing)))
        task.publish("dex_preflight", report, None if report["passed"] else refusal)


def run_plan(operator: Any, context: Any) -> None:
    with _running(operator, context) as task, task.log_in() as tool_context:
        build = load(
            replace(task.project, task_budgets=_task_budgets(operator.dag, tool_context)), tool_context
        )
        against = Path(operator.against) if operator.against else None
        execution = operator.execution_config
        if execution and execution.execution_mode.value.startswith("watcher"):
            pace = Pace(operator.threads or build.target.threads, 0)
        else:
            pace = Pace(operator.threads or operator.dag.max_active_tasks, _TASK_STARTUP)
        report = plan(build, tool_context, pace, against)
        text = markdown(report)
        log.info("%s", text)
        if operator.markdown_path:
            Path(operator.markdown_path).write_text(text)
        refusal = refusal_of(report, tool_context)
        gate = task.gate_context.gate
        if refusal and not tool_context.policy.enforced:
            gate.holder.warn(refusal)
            refusal = None
        elif refusal and task.project.options.on_refusal == "skip":
            refusal = SkippedRefusal(refusal.code, refusal.message)
        task.publish("dex_plan", report, refusal)


def _task_budgets(dag: Any, context: ToolContext) -> dict[str, list[Amount | None]]:
    """Collect each dbt task's own budget, by node id.

    A node's task may have a different profile from the plan's, or an override in the policy.
    """
    from airflow_dex.integration.cosmos.modes import mode_of
    from airflow_dex.integration.cosmos.profiles import mapping_of

    # The policy is read at its first use, inside `suppress`: in observe mode a broken file must not raise.
    budgets, in_force = defaultdict(list), cache(context.gate_context.live.in_force)
    for task in dag.tasks:
        with suppress(DexRefusal, ValueError):  # A misconfigured task reports the error when it runs.
            if mode_of(type(task)) and (mapping := mapping_of(kinds.argument(task, "profile_config"))):
                labels = Labels.of(task, context.gate_context.ti)
                policy = in_force().policy(dag.dag_id, mapping.conn_id, labels)
                node = task.extra_context.get("dbt_node_config") or {}
                budgets[node.get("unique_id", "")].append(own_budget(policy, mapping.options))
    return dict(budgets)


def run_verify(operator: Any, context: Any) -> None:
    from airflow_dex.tools.dbt.verify.run import Settings, verify

    with _running(operator, context) as task, task.log_in(operator.budget) as tool_context:
        build = load(task.project, tool_context)
        settings = Settings(operator.tolerance, operator.count_views, operator.accept_counts)
        report, refusal = verify(build, tool_context, settings)
        for node in report["nodes"]:
            log.info("%s: %s. %s", node["name"], node["status"], node["message"])
        task.publish("dex_verify", report, refusal)


def run_mutation_test(operator: Any, context: Any) -> None:
    from airflow_dex.tools.dbt.mutation.run import Batch, mutate

    with _running(operator, context) as task, task.log_in(operator.budget) as tool_context:
        batch = Batch(operator.model, operator.max_mutants, operator.check_equivalence)
        outcome = mutate(task.project, tool_context, batch)
        report, refusal = outcome.report(literals=False), outcome.stopped
        for mutant in report["mutants"]:
            log.info("%s (line %s): %s", mutant["status"], mutant["line"], mutant["description"])
        survivors = [m["description"] for m in report["mutants"] if m["status"] in ("survived", "undecided")]
        if survivors and operator.fail_on_survivors and not refusal:
            refusal = DexRefusal(
                "verify_failed",
                f"No test of {report['model']} was seen to notice {len(survivors)} planted defect(s). "
                f"{' '.join(survivors[:3])} Add a test that does.",
            )
        task.publish("dex_mutation", report, refusal)
