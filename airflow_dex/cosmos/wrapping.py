"""Puts the gate around Cosmos's operators. One whose profile is not ours runs as it did."""

from __future__ import annotations

from functools import wraps
from typing import Any

from cosmos.operators.local import AbstractDbtLocalBase

from airflow_dex.cosmos.mapping import DexSnowflakeProfileMapping


def install() -> None:
    """Wrapping the class, not each task, also reaches operators made by hand, mapped or retried."""
    run_command = AbstractDbtLocalBase.run_command

    @wraps(run_command)
    def gated(operator: Any, cmd: list[str], env: dict[str, Any], context: Any, **kwargs: Any) -> Any:
        mapping = getattr(operator.profile_config, "profile_mapping", None)
        if not isinstance(mapping, DexSnowflakeProfileMapping):
            return run_command(operator, cmd, env, context, **kwargs)
        # DAG files import this module, and parsing them must not pay for the gate.
        from airflow_dex.cosmos.local import gated_dbt

        with gated_dbt(operator, mapping, env, context) as gated_env:
            return run_command(operator, cmd, gated_env, context, **kwargs)

    AbstractDbtLocalBase.run_command = gated
