"""Airflow decides when, and Snowflake does the work: a task graph, a dynamic table and a dbt project.

inside_snowflake.sql creates the first two. The third is a dbt project object whose profile names TRANSFORMING_XS.
"""

from airflow.sdk import DAG

from airflow_dex.operators.inside import (
    DexExecuteDbtProjectOperator,
    DexExecuteTaskOperator,
    DexRefreshDynamicTableOperator,
)

with DAG("inside_snowflake", schedule=None, default_args={"deferrable": True}, doc_md=__doc__):
    load = DexExecuteTaskOperator(task_id="load", root_task="analytics.etl.load_orders", budget="6m")

    refresh = DexRefreshDynamicTableOperator(task_id="refresh", table="analytics.etl.revenue", budget="5m")

    models = DexExecuteDbtProjectOperator(
        task_id="models",
        project="analytics.etl.core_models",
        dbt_args="build --target prod",
        profile_warehouse="TRANSFORMING_XS",
        budget="10m",
    )

    load >> refresh >> models
