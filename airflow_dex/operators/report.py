"""The operator that reports a DAG run's totals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

if TYPE_CHECKING:
    from airflow.sdk import Context


class DexRunReportOperator(BaseOperator):
    """Returns what the DAG run was billed, by warehouse and by task. Put it after the last task.

    It is a teardown: it runs after failures too, and has no say in whether the run succeeded.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.as_teardown()

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_dex.integration.task.run_report import report_run

        return report_run(self, context)
