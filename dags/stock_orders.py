"""A DAG that knows nothing of airflow-dex. With `[dex] gate_all` on, each of its tasks runs on a budget."""

from airflow.providers.common.sql.operators.sql import SQLCheckOperator, SQLExecuteQueryOperator
from airflow.providers.common.sql.sensors.sql import SqlSensor
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from airflow.sdk import DAG, task

SOURCE = "snowflake_sample_data.tpch_sf1.orders"
TARGET = "analytics.dbt_tpch.orders_by_status"

with DAG("stock_orders", schedule=None, default_args={"conn_id": "snowflake_default"}, doc_md=__doc__):
    arrived = SqlSensor(task_id="arrived", sql=f"select count(*) from {SOURCE}", mode="reschedule")

    create = SQLExecuteQueryOperator(
        task_id="create",
        sql=[
            "create schema if not exists analytics.dbt_tpch",
            f"create or replace table {TARGET} (status varchar, orders int)",
        ],
    )

    load = SQLExecuteQueryOperator.partial(
        task_id="load",
        sql=f"insert into {TARGET} select %(status)s, count(*) from {SOURCE} where o_orderstatus = %(status)s",
    ).expand(parameters=[{"status": status} for status in "FOP"])

    check = SQLCheckOperator(task_id="check", sql=f"select count(*) = 3 from {TARGET}")

    @task
    def total() -> int:
        return int(SnowflakeHook().get_first(f"select sum(orders) from {TARGET}")[0])

    arrived >> create >> load >> check >> total()
