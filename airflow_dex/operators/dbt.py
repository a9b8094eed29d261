"""Checks around a Cosmos dbt run. Each takes the configs that the DbtTaskGroup takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.runtime.options import Options, Written

if TYPE_CHECKING:
    from airflow.sdk import Context
    from cosmos import ExecutionConfig, ProfileConfig, ProjectConfig, RenderConfig


class _DbtOperator(BaseOperator):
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
        """`conn_id` is by default the profile mapping's, or else snowflake_default."""
        super().__init__(**kwargs)
        self.project_config, self.profile_config, self.conn_id = project_config, profile_config, conn_id
        self.execution_config, self.render_config = execution_config, render_config


class DexDbtPreflightOperator(_DbtOperator):
    """Names what would stop the build, with the fix, for free. `strict` fails on warnings too."""

    def __init__(self, *, strict: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strict = strict

    def execute(self, context: Context) -> None:
        from airflow_dex.dbt_tools.tasks import run_preflight

        run_preflight(self, context)


class DexDbtPlanOperator(_DbtOperator):
    """Prices the run, for free, and fails if even the low end does not fit. Put it before the group.

    `threads` is how many nodes run at once. `against` is a manifest, to price only what differs from it.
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
        from airflow_dex.dbt_tools.tasks import run_plan

        run_plan(self, context)


class DexDbtVerifyOperator(_DbtOperator):
    """Fails on a missing relation, or a row count further than `tolerance` from that of the model's input.

    Counting a view is billed, under `budget`. With `count_views=False` the task is free.
    """

    def __init__(
        self, *, tolerance: float = 0.1, count_views: bool = True, budget: Written = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not (isinstance(tolerance, (int, float)) and 0 <= tolerance < 1):
            raise ValueError(f"tolerance is {tolerance!r}. Give a share from 0 to below 1, such as 0.1.")
        self.tolerance, self.count_views, self.budget = tolerance, count_views, Options(budget=budget).budget

    def execute(self, context: Context) -> None:
        from airflow_dex.dbt_tools.tasks import run_verify

        run_verify(self, context)


class DexDbtMutationTestOperator(_DbtOperator):
    """Plants defects in `model`, and reports those that its tests miss. One `budget` covers them all."""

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
        from airflow_dex.dbt_tools.tasks import run_mutation_test

        run_mutation_test(self, context)


def _count(value: int, name: str) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} is {value!r}. Give a whole number from 1.")
    return value
