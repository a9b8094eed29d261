"""Gates Cosmos tasks on stock Snowflake mappings."""

from __future__ import annotations

import copy
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.cosmos import wrapping
from airflow_dex.integration.cosmos.adoption import adopt
from airflow_dex.integration.cosmos.modes import ON_WORKER, mode_of
from airflow_dex.integration.gate_all import running
from airflow_dex.integration.task import kinds


def gate(context: Any) -> None:
    from airflow_dex.integration.gate_all.connecting import can_follow
    from airflow_dex.integration.gate_all.current import refuse_or_spare
    from airflow_dex.integration.gate_all.observing import observes
    from airflow_dex.integration.task.task_context import gate_context_of

    wrapping.install()
    task = context["ti"].task
    if not adopt(_copy(task)):
        return
    gate_context, conn_id = gate_context_of(task, context), task.profile_config.profile_mapping.conn_id
    if observes(gate_context, conn_id) and not _is_python(task):
        running.say_ungated("its dbt is not a Python program, and so cannot load the gate's module")
    elif can_follow(gate_context, conn_id):
        stock_config = task.profile_config
        adopt(task)

        def without_gate(refusal: DexRefusal) -> None:
            refuse_or_spare(refusal, conn_id)
            gate_context.at_rest()
            task.profile_config = stock_config

        task._dex_without_gate = without_gate


def why_not(task: Any) -> str | None:
    config = kinds.argument(task, "profile_config")
    mapping = getattr(config, "profile_mapping", None)
    path = getattr(config, "profiles_yml_filepath", None)
    if adopt(_copy(task)) or (mapping and mapping.dbt_profile_type != "snowflake"):
        return None
    with suppress(OSError):
        if path and b"snowflake" not in Path(path).read_bytes():
            return None
    mode = mode_of(getattr(task, "operator_class", type(task)))
    if mode not in ON_WORKER:
        return f"in the mode {mode}, dbt does not run on the worker. Use DexSnowflakeProfileMapping"
    if path:
        return "it logs in with a profiles.yml. Use DexProfileConfig"
    return "it does not log in as its connection does. Move the login from profile_args to the connection"


def _copy(task: Any) -> Any:
    """One that `adopt` may change."""
    twin = copy.copy(task.prepare_for_execution())
    if hasattr(twin, "partial_kwargs"):
        twin.partial_kwargs = dict(twin.partial_kwargs)
    return twin


def _is_python(task: Any) -> bool:
    """A script that Python runs. Where there is no file to look at, Cosmos imports dbt or installs it."""
    program = shutil.which(task.dbt_executable_path or "dbt")
    if not program or mode_of(type(task)) == "VIRTUALENV":
        return True
    with Path(program).open("rb") as file:
        opening = file.read(500)
    return opening.startswith(b"#!") and b"python" in opening
