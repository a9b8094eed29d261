"""Gates Cosmos tasks on stock Snowflake mappings, and on a profiles.yml."""

from __future__ import annotations

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import patches
from airflow_dex.integration.cosmos import wrapping
from airflow_dex.integration.cosmos.adoption import adopt, adopt_file
from airflow_dex.integration.cosmos.modes import ON_WORKER, mode_of
from airflow_dex.integration.cosmos.profiles import mapping_of
from airflow_dex.integration.dbt_files import ProfilesFile
from airflow_dex.integration.task import kinds


def gate(context: Any) -> None:
    from airflow_dex.integration.cosmos.rules import prepare
    from airflow_dex.integration.task.task_context import gate_context_of

    wrapping.install()
    task = context["ti"].task
    stock_config = task.profile_config
    if not (adopt(task) or adopt_file(task)):
        return
    gate_context, mapping = gate_context_of(task, context), mapping_of(task.profile_config)
    assert mapping, "it has been adopted"

    def falls_back(env: dict[str, Any], refusal: DexRefusal | None) -> bool:
        """In observe mode, a task whose gate cannot start goes back to its stock profile."""
        if refusal := refusal or patches.missing("proxy"):
            gate_context.refuse_ungated(refusal, mapping.conn_id)
        elif not gate_context.observes(mapping.conn_id):
            return False
        else:
            with gate_context.ignore_errors_if_observing(mapping.conn_id):
                prepare(gate_context, mapping, env, task.vars)[0].account.identify()
                return False
        gate_context.at_rest()
        task.profile_config = stock_config
        return True

    task._dex_falls_back = falls_back


def why_not(task: Any) -> str | None:
    config = kinds.argument(task, "profile_config")
    mapping = getattr(config, "profile_mapping", None)
    path = getattr(config, "profiles_yml_filepath", None)
    mode = mode_of(kinds.class_of(task))
    # dbt's own login on the worker is gated, as that of any Python there is.
    if mode in ON_WORKER or adopt(_copy(task)) or (mapping and mapping.dbt_profile_type != "snowflake"):
        return None
    with suppress(OSError, DexRefusal):
        if path and not _is_snowflake(config):
            return None
    return f"in the mode {mode}, dbt does not run on the worker. Use DexSnowflakeProfileMapping"


def _is_snowflake(config: Any) -> bool:
    profiles = ProfilesFile(Path(config.profiles_yml_filepath), {}, {})
    kind = str((profiles.target(config.profile_name, config.target_name)[1] or {}).get("type"))
    return kind == "snowflake" or "{" in kind


def _copy(task: Any) -> Any:
    """A copy of the task that `adopt` may change."""
    twin = copy.copy(task.prepare_for_execution())
    if kinds.is_mapped(twin):
        twin.partial_kwargs = dict(twin.partial_kwargs)
    return twin
