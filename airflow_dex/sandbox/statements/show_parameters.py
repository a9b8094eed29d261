"""SHOW PARAMETERS, for the session, a warehouse or a task."""

from __future__ import annotations

from typing import Any

from airflow_dex.sandbox import parameters
from airflow_dex.sandbox.data import task
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.show import like

_WAREHOUSE_DEFAULTS = {
    "MAX_CONCURRENCY_LEVEL": 8,
    **{name: parameters.DEFAULTS[name] for name in (parameters.QUEUED_TIMEOUT, parameters.TIMEOUT)},
}
_TYPES = {bool: "BOOLEAN", int: "NUMBER", str: "STRING"}


@handles("SHOW PARAMETERS")
def show_parameters(run: Execution, reader: Reader) -> Result:
    reader.expect("SHOW PARAMETERS")
    pattern = like(reader)
    level = reader.expect("SESSION", "WAREHOUSE", "TASK") if reader.accept("IN", "FOR") else "SESSION"
    defaults, values = parameters.DEFAULTS, run.session.parameters
    if level == "WAREHOUSE":
        defaults, values = _WAREHOUSE_DEFAULTS, _set_on_warehouse(run, reader.name())
    elif level == "TASK":
        defaults, values = task.DEFAULTS, run.catalog.task(run.qualify(reader.path())).properties
    reader.end()

    def setting(name: str) -> tuple[Any, str]:
        if level == "SESSION":
            return run.session.setting(name)
        return (values[name], level) if name in values else (defaults[name], "")

    rows = [
        {
            "key": name,
            "value": _shown(setting(name)[0]),
            "default": _shown(default),
            "level": setting(name)[1],
            "description": "",
            "type": _TYPES[type(default)],
        }
        for name, default in sorted(defaults.items())
        if pattern.fullmatch(name)
    ]
    return Result.of("key, value, default, level, description, type", rows)


def _set_on_warehouse(run: Execution, name: str) -> dict[str, Any]:
    settings = run.find_warehouse(name).settings
    values = {key: getattr(settings, key.lower()) for key in _WAREHOUSE_DEFAULTS}
    return {key: value for key, value in values.items() if value != getattr(type(settings), key.lower())}


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
