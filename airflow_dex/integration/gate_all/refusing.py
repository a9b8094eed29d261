"""With `snowflake.refuse_ungated`, refuses the work that gate_all knows it cannot reach."""

from __future__ import annotations

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.gate_all import running
from airflow_dex.integration.task import paths


def refuse_if_wanted(why: str, conn_id: str | None) -> None:
    from airflow_dex.core.policy import file
    from airflow_dex.core.policy.labels import Labels

    ti, conn_id = running.context()["ti"], conn_id or "snowflake_default"
    try:
        policy = file.read(paths.policy_path_of(ti)).policy(ti.dag_id, conn_id, Labels.of(ti.task))
    except DexRefusal:  # The task may never use Snowflake, so a broken policy must not fail it.
        return
    if policy.snowflake.refuse_ungated:
        from airflow_dex.integration.gate_all.current import refuse_or_spare

        fix = f"Or set snowflake.refuse_ungated to false for this DAG, in an override in {policy.source}"
        refuse_or_spare(
            DexRefusal("not_gated", f"This task would run without a budget: {why}. {fix}."), conn_id
        )
