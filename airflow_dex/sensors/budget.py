"""Waits for room in the shared budgets."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat.sdk import AirflowSensorTimeout, conf
from airflow.sdk import BaseSensorOperator

from airflow_dex.integration.task.options import Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context


class DexBudgetSensor(BaseSensorOperator):
    """Succeeds once the shared budgets can cover some statement time and its idle tail. It reserves nothing.

    :param headroom: The statement time to wait for, written like a budget. By default, 10 s. Templated.
    :param budget: The name of one shared budget to check. By default, all that apply to the DAG. Templated.
    :param warehouse: The warehouse whose rate and tail apply. By default, the pinned one. Templated.
    :param conn_id: The Airflow connection to Snowflake. Templated.
    :param deferrable: Wait in the triggerer, and free the worker.
    """

    template_fields: Sequence[str] = ("headroom", "budget", "warehouse", "conn_id")

    def __init__(
        self,
        *,
        headroom: Written = None,
        budget: str | None = None,
        warehouse: str | None = None,
        conn_id: str = "snowflake_default",
        deferrable: bool = conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.headroom, self.budget, self.warehouse = headroom, budget, warehouse
        self.conn_id, self.deferrable = conn_id, deferrable
        check_early(headroom)

    def poke(self, context: Context) -> bool:
        from airflow_dex.integration.task.sensing import unmet_need

        return unmet_need(self, context) is None

    def execute(self, context: Context) -> None:
        if not self.deferrable:
            super().execute(context)
            return
        # Through resume_execution, soft_fail and never_fail apply to the first look as to the later ones.
        self.resume_execution("look", {"event": {"until": time.time() + self.timeout}}, context)

    def look(self, context: Context, event: dict[str, float]) -> None:
        """Check again on the worker, since another task may have used the room after the trigger fired."""
        from airflow_dex.integration.task.sensing import unmet_need
        from airflow_dex.triggers.budget import DexBudgetTrigger

        if (need := unmet_need(self, context)) is None:
            return
        if (left := event["until"] - time.time()) <= 0:
            raise AirflowSensorTimeout(f"The budgets had no room within the timeout of {self.timeout:g} s.")
        trigger = DexBudgetTrigger(vars(need), self.poke_interval, event["until"])
        self.defer(trigger=trigger, method_name="look", timeout=timedelta(seconds=left + 60))
