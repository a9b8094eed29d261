"""Checks around a Cosmos dbt run. Each takes the configs that the DbtTaskGroup takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.integration.task.options import Options, Written

if TYPE_CHECKING:
    from airflow.sdk import Context
    from cosmos import ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig


class _DbtOperator(BaseOperator):
    """The arguments that all dbt checks share. Pass the same configs as to the DbtTaskGroup.

    :param project_config: The dbt project, or its manifest.
    :param profile_config: The profile, whose target says where dbt builds.
    :param execution_config: The execution mode and the dbt executable.
    :param render_config: Which nodes are selected, and when their tests run.
    :param conn_id: The Airflow connection to Snowflake. By default the profile's, or else snowflake_default.
    """

    def __init__(
        self,
        *,
        project_config: ProjectConfig,
        profile_config: ProfileConfig,
        execution_config: ExecutionConfig | None = None,
        render_config: RenderConfig | None = None,
        conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.project_config, self.profile_config, self.conn_id = project_config, profile_config, conn_id
        self.execution_config, self.render_config = execution_config, render_config


class DexDbtPreflightOperator(_DbtOperator):
    """Names what would stop the build, with the fix, for free.

    :param strict: Fail on warnings too.
    """

    def __init__(self, *, strict: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strict = strict

    def execute(self, context: Context) -> None:
        from airflow_dex.tools.dbt.tasks import run_preflight

        run_preflight(self, context)


class DexDbtPlanOperator(_DbtOperator):
    """Prices the run, for free, and fails if even the low estimate does not fit. Put it before the group.

    :param threads: How many nodes run at once. By default the DAG's ``max_active_tasks``, or in a watcher mode
        the profile's ``threads``.
    :param against: The path of an earlier manifest.json or project folder, to price only what differs from it.
        Templated.
    :param markdown_path: A file to write the plan to, as a comment for a pull request. Templated.
    """

    template_fields: Sequence[str] = ("against", "markdown_path")

    def __init__(
        self,
        *,
        threads: int | None = None,
        against: str | None = None,
        markdown_path: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.threads = None if threads is None else _count(threads, "threads")
        self.against, self.markdown_path = against, markdown_path

    def execute(self, context: Context) -> None:
        from airflow_dex.tools.dbt.tasks import run_plan

        run_plan(self, context)


class DexDbtVerifyOperator(_DbtOperator):
    """Fails on a missing relation, or on a model whose row count is far from its input's or its own earlier ones.

    :param tolerance: The share by which the two row counts may differ.
    :param count_views: Count the rows of views and joins, which is billed. If false, the task is free.
    :param accept_counts: Take today's counts as meant, where they are 0 or far from the earlier ones.
    :param budget: The task's own budget, in place of ``budget.ceiling``.
    """

    def __init__(
        self,
        *,
        tolerance: float = 0.1,
        count_views: bool = True,
        accept_counts: bool = False,
        budget: Written = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (isinstance(tolerance, (int, float)) and 0 <= tolerance < 1):
            raise ValueError(f"tolerance is {tolerance!r}. Give a share from 0 to below 1, such as 0.1.")
        self.tolerance, self.count_views, self.budget = tolerance, count_views, Options(budget=budget).budget
        self.accept_counts = accept_counts

    def execute(self, context: Context) -> None:
        from airflow_dex.tools.dbt.tasks import run_verify

        run_verify(self, context)


class DexDbtMutationTestOperator(_DbtOperator):
    """Plants defects in a model, one at a time, and reports those that its tests miss.

    :param model: The model's name. Templated.
    :param budget: One budget for all the mutants, in place of ``budget.ceiling``.
    :param max_mutants: The most mutants to run.
    :param check_equivalence: Check whether each surviving mutant changes any of the model's rows.
    :param fail_on_survivors: Fail the task if a mutant survives, or is undecided.
    """

    template_fields: Sequence[str] = ("model",)

    def __init__(
        self,
        *,
        model: str,
        budget: Written = None,
        max_mutants: int = 50,
        check_equivalence: bool = False,
        fail_on_survivors: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.model, self.budget = model, Options(budget=budget).budget
        self.max_mutants = _count(max_mutants, "max_mutants")
        self.check_equivalence, self.fail_on_survivors = check_equivalence, fail_on_survivors

    def execute(self, context: Context) -> None:
        from airflow_dex.tools.dbt.tasks import run_mutation_test

        run_mutation_test(self, context)


def _count(value: int, name: str) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} is {value!r}. Give a whole number from 1.")
    return value
