"""Names the tasks that can spend on Snowflake past gate_all, as far as their definitions show it."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress
from typing import Any

from airflow_dex.integration.task import kinds

OWN_LOGIN = (
    "it logs in by itself. Use the hook's get_conn, get_sqlalchemy_engine, get_uri or get_snowpark_session"
)
_OWN_DBT = "its function starts dbt by itself. Use Cosmos or DexBashOperator"
SQL_API_HOOK = "it calls SnowflakeSqlApiHook by itself. Use SnowflakeSqlApiOperator"
_ELSEWHERE = "it mentions Snowflake or dbt, and runs in another process. Use DexBashOperator or Cosmos"

_BY_PACKAGE = {
    "airflow.providers.snowflake.operators.snowpark_containers": "a compute pool is not a warehouse",
    "airflow.providers.snowflake.operators.cortex_agent": "Cortex bills by the token",
    "airflow.providers.dbt.cloud": "dbt Cloud logs in by itself",
}
_IN_OTHER_PROCESS = {"BashOperator", "BashSensor", "SSHOperator", "DockerOperator", "KubernetesPodOperator"}
_COMMANDS = ("bash_command", "command", "cmds", "arguments", "image", "requirements")

_MENTION = re.compile(r"snowflake|snowsql|\bsnow\s+sql\b|\bdbt\b", re.IGNORECASE)
_IN_SOURCE = {
    r"dbtRunner|dbt\.cli|\A(?=.*\bdbt\b)(?=.*(subprocess|Popen|os\.system|run_command))": _OWN_DBT,
    r"SnowflakeSqlApiHook": SQL_API_HOOK,
    r"snowflake\.connector\.connect|snowflake://|Session\.builder|adbc_driver_snowflake": OWN_LOGIN,
}


def why_not(task: Any) -> str | None:
    """Why gate_all cannot reach the task. None if the task is gated, or shows no sign of using Snowflake."""
    lineage = kinds.lineage(task)
    if kinds.is_ours(task) and "DexSnowflakeHook" not in kinds.words_in_callable(task):
        return None
    if known := next((why for package, why in _BY_PACKAGE.items() if package in lineage), None):
        return known
    if "cosmos" in lineage:
        from airflow_dex.integration.gate_all import dbt

        return dbt.why_not(task)
    if "GenericTransfer" in lineage and kinds.argument(task, "page_size"):
        reads_snowflake = _MENTION.search(str(kinds.argument(task, "source_conn_id")))
        return "with page_size, its source is read in the triggerer" if reads_snowflake else None
    source = _source(task)
    if lineage & {*_IN_OTHER_PROCESS, "_BasePythonVirtualenvOperator"}:
        texts = [source, *(str(kinds.argument(task, name)) for name in _COMMANDS)]
        return _ELSEWHERE if any(map(_MENTION.search, texts)) else None
    return next((why for pattern, why in _IN_SOURCE.items() if re.search(pattern, source, re.DOTALL)), None)


def _source(task: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(kinds.callable_of(task))
    return ""
