"""Checks the source, builds dbt/tpch, and publishes a result, each step on a budget.

The connection `snowflake_default` logs in with an encrypted key file. The limits are in dex.yml.
"""

from pathlib import Path

from airflow.sdk import DAG
from cosmos import DbtTaskGroup, ProfileConfig, ProjectConfig, RenderConfig
from cosmos.constants import SourceRenderingBehavior, TestBehavior

from airflow_dex.cosmos import DexSnowflakeProfileMapping
from airflow_dex.operators.report import DexRunReportOperator
from airflow_dex.operators.sql import DexSQLExecuteQueryOperator

with DAG("tpch_pipeline", schedule=None, default_args={"retries": 1}, doc_md=__doc__):
    count_orders = DexSQLExecuteQueryOperator(
        task_id="count_orders",
        sql="select count(*), max(o_orderdate)::varchar from snowflake_sample_data.tpch_sf1.orders",
        budget="1m",
    )

    # The profile's warehouse, database and schema come from dex.yml.
    transform = DbtTaskGroup(
        group_id="dbt",
        project_config=ProjectConfig(Path(__file__).parents[1] / "dbt" / "tpch", install_dbt_deps=False),
        profile_config=ProfileConfig("tpch", "prod", profile_mapping=DexSnowflakeProfileMapping()),
        render_config=RenderConfig(
            test_behavior=TestBehavior.AFTER_ALL,
            source_rendering_behavior=SourceRenderingBehavior.WITH_TESTS_OR_FRESHNESS,
            emit_datasets=False,
        ),
    )

    publish = DexSQLExecuteQueryOperator(
        task_id="publish",
        sql="""
            create or replace table analytics.public.top_regions as
            select region, revenue from analytics.dbt_tpch.revenue_by_region order by revenue desc limit 3
        """,
        access="write",
        budget="$0.10",
    )

    count_orders >> transform >> publish >> DexRunReportOperator(task_id="report")
