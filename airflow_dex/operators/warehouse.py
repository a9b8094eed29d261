"""Operators that change a warehouse: its size around a group of tasks, and its state when they are done."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_dex.core.billing.rates import size_multiple

if TYPE_CHECKING:
    from airflow.sdk import Context, TaskGroup


class _WarehouseOperator(BaseOperator):
    """The arguments that all warehouse operators share.

    :param warehouse: A warehouse that the policy lists. By default, the pinned one. Templated.
    :param conn_id: The Airflow connection to Snowflake. Templated.
    """

    template_fields: Sequence[str] = ("warehouse", "conn_id")

    def __init__(
        self, *, warehouse: str | None = None, conn_id: str = "snowflake_default", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.warehouse, self.conn_id = warehouse, conn_id


class DexSuspendWarehouseOperator(_WarehouseOperator):
    """Suspends a listed warehouse and credits its unused tail back, unless somebody still needs it.

    With no `warehouse`, it takes the pin and each one that the run has used. It returns what became of each.
    """

    def execute(self, context: Context) -> dict[str, str]:
        from airflow_dex.integration.task.options import Options
        from airflow_dex.integration.task.suspending import suspend_now
        from airflow_dex.integration.task.task_context import gate_context_of

        gate_context = gate_context_of(self, context)
        with gate_context.running(Options()):
            return suspend_now(self, gate_context)


class DexResizeWarehouseOperator(_WarehouseOperator):
    """Makes a warehouse at least this large. ``resized`` pairs it with its teardown.

    :param size: A warehouse size, from XSMALL to X6LARGE. Templated.
    """

    template_fields: Sequence[str] = (*_WarehouseOperator.template_fields, "size")

    def __init__(self, *, size: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size
        if isinstance(size, str) and "{" not in size and not size_multiple(size):
            raise ValueError(f"size is {size!r}. Use a warehouse size, from XSMALL to X6LARGE.")

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_dex.integration.task.resizing import resize

        return resize(self, context)


class DexRestoreWarehouseOperator(_WarehouseOperator):
    """Undoes a resize. The size goes back to what overlapping groups still need, or else to what it was.

    :param resize: The setup task of which this is the teardown.
    """

    def __init__(self, *, resize: DexResizeWarehouseOperator, **kwargs: Any) -> None:
        super().__init__(warehouse=resize.warehouse, conn_id=resize.conn_id, **kwargs)
        self.resize_task_id = resize.task_id
        self.as_teardown(setups=resize, on_failure_fail_dagrun=True)
        if dag := self.get_dag():
            callbacks = dag.on_failure_callback or []
            callbacks = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks]
            dag.on_failure_callback, dag.has_on_failure_callback = [*callbacks, self._after_failed_run], True

    def execute(self, context: Context) -> str:
        from airflow_dex.integration.task.resizing import restore

        return restore(self, context)

    def _after_failed_run(self, context: Context) -> None:
        from airflow_dex.integration.task.resizing import restore_after_run

        restore_after_run(self, context)


def resized(
    group: TaskGroup, size: str, warehouse: str | None = None, conn_id: str = "snowflake_default"
) -> TaskGroup:
    """Adds the setup ``resize`` and the teardown ``restore_size`` to a task group, and returns the group.

    :param group: A group whose tasks are all defined.
    :param size: The least size while the group runs, from XSMALL to X6LARGE.
    :param warehouse: A warehouse that the policy lists. By default, the pinned one.
    :param conn_id: The Airflow connection to Snowflake.
    """
    tasks, roots = list(group.iter_tasks()), list(group.get_roots())
    if not tasks:
        raise ValueError(
            f"The group {group.group_id!r} is empty. Call resized() after its tasks are defined."
        )
    inside = {task.task_id for task in tasks}
    last = [task for task in tasks if inside.isdisjoint(task.downstream_task_ids)]
    place: dict[str, Any] = {"task_group": group, "dag": group.dag}
    resize = DexResizeWarehouseOperator(
        task_id="resize", size=size, warehouse=warehouse, conn_id=conn_id, **place
    )
    resize.set_upstream([before for root in roots for before in root.upstream_list])
    resize.set_downstream(roots)
    restore = DexRestoreWarehouseOperator(
        task_id="restore_size", resize=resize, retries=3, retry_delay=30, **place
    )
    restore.set_upstream(last)
    return group
