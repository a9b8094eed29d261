"""Inspects a task without running it, or importing the packages that it comes from."""

from __future__ import annotations

import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIBRARIES += (f"{Path(__file__).parents[2]}/",)
_HOLDS_A_FUNCTION: dict[type, str] = {
    **dict.fromkeys((MethodType, classmethod, staticmethod), "__func__"),
    **dict.fromkeys((partial, cached_property), "func"),
    property: "fget",
}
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
    """Read an argument of a task, mapped or not."""
    return task.partial_kwargs.get(name) if is_mapped(task) else getattr(task, name, None)


def callable_of(task: Any) -> Any:
    return argument(task, "python_callable") or getattr(task, "python_callable", None)


def words_in(function: Any) -> set[str]:
    """The globals, attributes and imports that a function names."""
    pending, words = [getattr(function, "__code__", None)], set[str]()
    for code in pending:
        if isinstance(code, CodeType):
            words.update(code.co_names)
            pending.extend(code.co_consts)
    return words


def option(task: Any, name: str) -> Any:
    """Read one of our own arguments, such as `on_refusal`, from a running task or its Cosmos profile."""
    config = argument(task, "profile_config")
    places = (task, config, getattr(getattr(config, "profile_mapping", None), "options", None))
    written = (getattr(each, name, None) for each in places if "airflow_dex" in lineage(each))
    return next((each for each in written if each is not None), None)


def own_functions(task: Any) -> Iterator[FunctionType]:
    """The user's own functions that a task may run: its callable or methods, and whatever they refer to."""
    return own_code([callable_of(task), class_of(task)])


def own_code(pending: list[Any]) -> Iterator[FunctionType]:
    seen = set()
    for each in pending:
        if id(each) in seen:
            continue
        seen.add(id(each))
        kind = type(each)  # `isinstance` would wake a lazy proxy.
        if kind in _HOLDS_A_FUNCTION:
            pending.append(getattr(each, _HOLDS_A_FUNCTION[kind]))
        elif kind is FunctionType:
            pending.append(vars(each).get("__wrapped__"))
            if _is_own(each.__globals__.get("__file__")):
                yield each
                pending += _named_by(each)
        elif not issubclass(kind, type):
            pending.append(kind)
        elif each.__module__ not in sys.modules or _is_own(
            vars(sys.modules[each.__module__]).get("__file__")
        ):
            pending += [*vars(each).values(), *each.__bases__]


def _named_by(function: FunctionType) -> list[Any]:
    """The objects that a function refers to, in its globals, its closure and the user's modules that it imports."""
    words = words_in(function)
    named = [function.__globals__.get(word, sys.modules.get(word)) for word in words]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            named.append(cell.cell_contents)
    modules = [vars(each) for each in named if type(each) is ModuleType]
    return named + [each.get(word) for each in modules if _is_own(each.get("__file__")) for word in words]


def _is_own(file: str | None) -> bool:
    return bool(file and not file.startswith(_LIBRARIES))


def calls_snowflake(task: Any) -> bool:
    """Whether the user's own code in a task names Snowflake, or the task passes it a Snowflake connection's id."""
    given, listed = argument(task, "op_kwargs"), argument(task, "op_args")
    values = [
        *(given.values() if isinstance(given, dict) else ()),
        *(listed if isinstance(listed, list | tuple) else ()),
    ]
    if any(isinstance(each, str) and re.fullmatch(r"snowflake_\w+", each) for each in values):
        return True
    return any("snowflake" in word.lower() for function in own_functions(task) for word in words_in(function))


def is_of_snowflake(conn_id: str) -> bool:
    from airflow.providers.common.compat.sdk import BaseHook

    with suppress(Exception):  # The task's own look-up will say what is wrong.
        return bool(BaseHook.get_connection(conn_id).conn_type == "snowflake")
    return False


def is_ours(task: Any) -> bool:
    config = argument(task, "profile_config")
    parts = (task, config, getattr(config, "profile_mapping", None))
    has_our_class = any("airflow_dex" in lineage(part) for part in parts)
    return has_our_class or "DexSnowflakeHook" in words_in(callable_of(task))


def was_cleared(task: Any, ti: Any) -> bool:
    """Whether the task was cleared. Clearing a task that has run raises its max_tries, and a retry does not."""
    return bool((getattr(ti, "max_tries", 0) or 0) > (task.retries or 0))


def never_spends(task: Any) -> bool:
    # A WATCHER consumer runs dbt itself only when it is retried.
    return bool(lineage(task) & _NO_SPEND) or ("BaseConsumerSensor" in lineage(task) and not task.retries)


def surely_spends(task: Any) -> bool:
    """True if the task is known to use Snowflake. Any other may too, since any code can open a hook."""
    known = {"airflow_dex", "cosmos", "airflow.providers.snowflake", "BaseSQLOperator", "SqlSensor"}
    return not never_spends(task) and (bool(lineage(task) & known) or calls_snowflake(task))


@cache
def _lineage(kind: type) -> frozenset[str]:
    names = set()
    for base in filter(is_from_library, kind.__mro__):
        parts = base.__module__.split(".")
        names |= {base.__name__, *(".".join(parts[: length + 1]) for length in range(len(parts)))}
    return frozenset(names)
