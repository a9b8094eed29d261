"""Waits for room in the shared budgets."""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowSensorTimeout

from airflow_dex.runtime.options import Written, check_early

if TYPE_CHECKING:
    from airflow.sdk import Context


class DexBudgetSensor(BaseSensorOperator):
    """Succeeds once the shared budgets can cover `headroom` of statement time (10 s by default) and its idle tail.

    `budget` names the one to look at, in place of all that apply to the DAG. It reserves nothing.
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
        from airflow_dex.runtime.waiting import unmet_need

        return unmet_need(self, context) is None

    def execute(self, context: Context) -> None:
        if not self.deferrable:
            super().execute(context)
            return
        # Through resume_execution, soft_fail and never_fail apply to the first look as to the later ones.
        self.resume_execution("look", {"event": {"until": time.time() + self.timeout}}, context)

    def look(self, context: Context, event: dict[str, float]) -> None:
        """The trigger only says when to look. Somebody else may have taken the room since."""
        from airflow_dex.runtime.waiting import unmet_need
        from airflow_dex.triggers.budget import DexBudgetTrigger

        if (need := unmet_need(self, context)) is None:
            return
        if (left := event["until"] - time.time()) <= 0:
            raise AirflowSensorTimeout(f"The budgets had no room within the timeout of {self.timeout:g} s.")
        trigger = DexBudgetTrigger(vars(need), self.poke_interval, event["until"])
        self.defer(trigger=trigger, method_name="look", timeout=timedelta(seconds=left + 60))
