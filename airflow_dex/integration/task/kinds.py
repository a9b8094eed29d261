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


def lineage(subject: Any) -> frozenset[str]:
    """The names of a task's or a hook's classes and of their packages. A user's own classes are left out."""
    kind: Any = subject if isinstance(subject, type) else class_of(subject)
    return _lineage(kind)


def is_from_library(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("airflow", "airflow_dex", "cosmos")


def is_mapped(task: Any) -> bool:
    return "MappedOperator" in lineage(type(task))


def class_of(task: Any) -> type:
    """The task's class, or the one that a mapped task will have."""
    return task.operator_class if is_mapped(task) and isinstance(task.operator_class, type) else type(task)


def argument(task: Any, name: str) -> Any:
    """One of the task's arguments. A mapped task keeps them apart."""
    return task.partial_kwargs.get(name) if is_mapped(task) else getattr(task, name, None)


def callable_of(task: Any) -> Any:
    return argument(task, "python_callable") or getattr(task, "python_callable", None)


def words_in_callable(task: Any) -> set[str]:
    """The globals, attributes and imports that a Python task's own function names."""
    pending, words = [getattr(callable_of(task), "__code__", None)], set[str]()
    for code in pending:
        if isinstance(code, CodeType):
            words.update(code.co_names)
            pending.extend(code.co_consts)
    return words


def is_ours(task: Any) -> bool:
    config = argument(task, "profile_config")
    parts = (task, config, getattr(config, "profile_mapping", None))
    has_our_class = any("airflow_dex" in lineage(part) for part in parts)
    return has_our_class or "DexSnowflakeHook" in words_in_callable(task)


def never_spends(task: Any) -> bool:
    # A WATCHER consumer runs dbt itself only when it is retried.
    return bool(lineage(task) & _NO_SPEND) or ("BaseConsumerSensor" in lineage(task) and not task.retries)


def surely_spends(task: Any) -> bool:
    """True if the task is known to use Snowflake. Any other may too, since any code can open a hook."""
    known = {"airflow_dex", "cosmos", "airflow.providers.snowflake", "BaseSQLOperator", "SqlSensor"}
    named = any("snowflake" in word.lower() for word in words_in_callable(task))
    return not never_spends(task) and (named or bool(lineage(task) & known))


@cache
def _lineage(kind: type) -> frozenset[str]:
    names = set()
    for base in filter(is_from_library, kind.__mro__):
        parts = base.__module__.split(".")
        names |= {base.__name__, *(".".join(parts[: length + 1]) for length in range(len(parts)))}
    return frozenset(names)
