"""What can be told of a task without running it, or importing the packages that it comes from."""

from __future__ import annotations

from functools import cache
from types import CodeType
from typing import Any

_NO_SPEND = {
    "EmptyOperator",
    "DexBudgetSensor",
    "DexRunReportOperator",
    "DexRestoreWarehouseOperator",
    "DexSuspendWarehouseOperator",
}


def lineage(task: Any) -> frozenset[str]:
    """The names of its class and that class's bases, and of the packages that they come from."""
    kind = getattr(task, "operator_class", None)
    return _lineage(kind if isinstance(kind, type) else type(task))


def argument(task: Any, name: str) -> Any:
    """A mapped task keeps its arguments apart."""
    return task.partial_kwargs.get(name) if hasattr(task, "partial_kwargs") else getattr(task, name, None)


def words_in_callable(task: Any) -> set[str]:
    """The globals, attributes and imports that a Python task's own function names."""
    function = argument(task, "python_callable") or getattr(task, "python_callable", None)
    pending, words = [getattr(function, "__code__", None)], set[str]()
    for code in pending:
        if isinstance(code, CodeType):
            words.update(code.co_names)
            pending.extend(code.co_consts)
    return words


def is_ours(task: Any) -> bool:
    config = argument(task, "profile_config")
    parts = (task, config, getattr(config, "profile_mapping", None))
    return any("airflow_dex" in lineage(part) for part in parts) or "DexSnowflakeHook" in words_in_callable(
        task
    )


def never_spends(task: Any) -> bool:
    # A WATCHER consumer runs dbt itself only when it is retried.
    return bool(lineage(task) & _NO_SPEND) or ("BaseConsumerSensor" in lineage(task) and not task.retries)


def surely_spends(task: Any) -> bool:
    """False for a task that may: any code can open a hook."""
    known = {"airflow_dex", "cosmos", "airflow.providers.snowflake", "BaseSQLOperator", "SqlSensor"}
    named = any("snowflake" in word.lower() for word in words_in_callable(task))
    return not never_spends(task) and (named or bool(lineage(task) & known))


@cache
def _lineage(kind: type) -> frozenset[str]:
    names = {base.__name__ for base in kind.__mro__}
    for parts in (base.__module__.split(".") for base in kind.__mro__):
        names.update(".".join(parts[:length]) for length in range(1, len(parts) + 1))
    return frozenset(names)
