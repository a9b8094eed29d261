"""Names the tasks that spend on Snowflake past gate_all, by the evidence in their definitions."""

from __future__ import annotations

import ast
import inspect
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dex.integration.gate_all import programs
from airflow_dex.integration.task import kinds

_A_MONITOR = "Cap its warehouse with a resource monitor"
_NO_WAREHOUSE = "No budget can cap that, so watch it with one of Snowflake's own budgets"
_BY_CLASS = {
    "airflow.providers.snowflake.operators.snowpark_containers": f"it uses a compute pool. {_NO_WAREHOUSE}",
    "airflow.providers.snowflake.operators.cortex_agent": f"Cortex bills by the token. {_NO_WAREHOUSE}",
    "DbtCloudRunJobOperator": f"dbt Cloud logs in by itself. {_A_MONITOR}, or run the project with Cosmos",
}
_BY_WORD = {
    r"SnowflakeCortex\w*Hook": _BY_CLASS["airflow.providers.snowflake.operators.cortex_agent"],
    r"adbc_driver_snowflake.*": "it logs in with ADBC. Use Snowflake's connector, or run it with DexBashOperator",
}

_RUNS_ELSEWHERE = {
    *("KubernetesPodOperator", "DockerOperator", "SSHOperator", "BatchOperator", "EcsRunTaskOperator"),
    *(
        "GlueJobOperator",
        "SparkSubmitOperator",
        "CloudRunExecuteJobOperator",
        "AzureContainerInstancesOperator",
    ),
}
_VARIABLES = (
    *(
        "env_vars",
        "environment",
        "private_environment",
        "_private_environment",
        "environment_variables",
        "overrides",
        "container_overrides",
    ),
    *("ecs_properties_override", "eks_properties_override", "node_overrides", "script_args", "conf"),
    *("full_pod_spec", "pod_template_dict", "init_containers"),
)
_BY_NAME = (
    "secrets",
    "env_from",
    "volumes",
    "mounts",
    "env_file",
    "image",
    "task_definition",
    "job_definition",
)
"""The arguments in which any mention of Snowflake counts."""

_SNOWFLAKE = re.compile("snowflake|dbt.?cloud", re.IGNORECASE)
_PART_OF_A_LOGIN = re.compile(
    r"(snowflake|snowsql|\bsf_)[\w.-]{0,60}?(pass|pwd|key|token|user|account|conn|ur[il]|secret|cred|default)"
    r"|secret\S{0,200}snowflake|snowflake:|\.snowflakecomputing\.",
    re.IGNORECASE,
)
_STARTS_PROCESSES = {"subprocess", "Popen", "system", "check_call", "check_output", "run_command"}
_DEEPEST = 8


def why_not(task: Any, *, is_starting: bool = False) -> str | None:
    """Say why gate_all cannot reach a task, and what to change. None if it is gated, or shows no sign of Snowflake.

    A task that `is_starting` has its commands read as it runs them, which is surer than reading its source.
    """
    lineage = kinds.lineage(task)
    if "airflow_dex" in lineage:
        return None
    if known := next((why for name, why in _BY_CLASS.items() if name in lineage), None):
        return known
    if "cosmos" in lineage:
        from airflow_dex.integration.gate_all import dbt

        return None if kinds.is_ours(task) else dbt.why_not(task)
    if lineage & _RUNS_ELSEWHERE:
        evidence = _remote_evidence(task)
        return (
            evidence
            and f"it runs off the worker, and {evidence}. Run that work on the worker. Or: {_A_MONITOR.lower()}"
        )
    functions = list(kinds.own_functions(task))
    words = {word for function in functions for word in kinds.words_in(function)}
    for pattern, why in _BY_WORD.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return why
    if is_starting:
        return None
    commands = [kinds.argument(task, "bash_command")] if lineage & {"BashOperator", "BashSensor"} else []
    if commands or words & _STARTS_PROCESSES:
        commands += [text for function in functions for text in _commands_in(function)]
    if not commands:
        return None
    given, folder = kinds.argument(task, "env"), kinds.argument(task, "cwd") or _folder_of(task)
    env = {
        **os.environ,
        **{name: str(value) for name, value in (given.items() if isinstance(given, dict) else ())},
    }
    whys = (programs.Command(each, folder).why_not(env) for each in commands if isinstance(each, str))
    return next(filter(None, whys), None)


def why_not_trigger(trigger: Any) -> str | None:
    """Say why a user's own trigger is out of reach, if it logs in to Snowflake. Polling the SQL API is free."""
    words = {word for function in kinds.own_code([type(trigger)]) for word in kinds.words_in(function)}
    logs_in = words & {"SnowflakeHook", "snowflake", "snowflake.connector", "execute_query"}
    if logs_in and "nowflake" in " ".join(words):
        return f"its trigger {type(trigger).__name__} uses Snowflake in the triggerer. Use SqlSensor, or do not defer"
    return None


def _remote_evidence(task: Any) -> str | None:
    """Name the evidence that a pod, a container, a job or an SSH command uses Snowflake, without quoting a value."""
    for name in (*_VARIABLES, *_BY_NAME):
        texts = list(_texts(kinds.argument(task, name)))
        is_named = name in _BY_NAME and any(map(_SNOWFLAKE.search, texts))
        if is_named or any(
            map(_PART_OF_A_LOGIN.search, (text for text in texts if not text.startswith("$")))
        ):
            return f"its `{name.lstrip('_')}` names Snowflake or dbt Cloud"
    overrides = [kinds.argument(task, name) for name in ("overrides", "container_overrides")]
    in_pod = [*_texts(kinds.argument(task, "cmds")), *_texts(kinds.argument(task, "arguments"))]
    image = Path(str(kinds.argument(task, "image"))).name
    commands = [kinds.argument(task, "command"), in_pod, *_under("command", overrides)]
    if "dbt" in image:  # The image's entry point may be dbt.
        commands.append(["dbt", *in_pod])
    for command in filter(None, commands):
        if programs.uses_snowflake(
            command if isinstance(command, str) else list(_texts(command)), _folder_of(task)
        ):
            return "its command uses Snowflake or dbt"
    return "its function names Snowflake" if kinds.callable_of(task) and kinds.calls_snowflake(task) else None


def _texts(value: Any, depth: int = 0) -> Iterator[str]:
    """Yield every string in an argument, including mapping keys and the fields of Kubernetes objects."""
    if isinstance(value, str):
        yield value
    elif depth < _DEEPEST:
        if type(value).__module__.startswith(("kubernetes.", "airflow.providers.cncf.kubernetes.secret")):
            value = [each for name, each in vars(value).items() if name != "local_vars_configuration"]
        parts = [*value, *value.values()] if isinstance(value, Mapping) else value
        if isinstance(parts, list | tuple | set):
            for part in parts:
                yield from _texts(part, depth + 1)


def _under(key: str, value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        yield value.get(key)
        value = list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _under(key, part)


def _commands_in(function: Any) -> Iterator[str]:
    """Yield each string and list in a function's source as a command. An expression becomes one word."""

    def text(node: ast.AST) -> str:
        if isinstance(node, ast.JoinedStr):
            return "".join(map(text, node.values))
        return str(node.value) if isinstance(node, ast.Constant) else "$X"

    with suppress(OSError, SyntaxError, TypeError):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
            if isinstance(node, ast.List | ast.Tuple):
                yield " ".join(map(text, node.elts))
            elif isinstance(node, ast.JoinedStr | ast.Constant):
                yield text(node)


def _folder_of(task: Any) -> Path:
    return Path(getattr(task.get_dag(), "fileloc", None) or ".").parent
