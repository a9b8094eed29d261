"""Waits for room in the budgets, rebuilds two tables on a larger warehouse, and leaves no idle tail."""

from airflow.sdk import DAG, TaskGroup

from airflow_dex.operators.sql import DexSQLExecuteQueryOperator
from airflow_dex.operators.warehouse import DexSuspendWarehouseOperator, resized
from airflow_dex.sensors.budget import DexBudgetSensor

TABLES = {
    "spend_by_customer": "select o_custkey, sum(o_totalprice) as spend from {}.orders group by 1",
    "sales_by_part": "select l_partkey, sum(l_quantity) as quantity from {}.lineitem group by 1",
}

with DAG("heavy_rebuild", schedule=None, doc_md=__doc__):
    room = DexBudgetSensor(task_id="room", headroom="0.25 credits", deferrable=True, timeout=6 * 3600)

    with TaskGroup("rebuild") as rebuild:
        for table, query in TABLES.items():
            DexSQLExecuteQueryOperator(
                task_id=table,
                sql=f"create or replace table analytics.public.{table} as "
                + query.format("snowflake_sample_data.tpch_sf1"),
                access="write",
            )

    # As a teardown it runs after a failure too, and has no say in whether the run succeeded.
    suspend = DexSuspendWarehouseOperator(task_id="suspend").as_teardown()

    room >> resized(rebuild, "MEDIUM") >> suspend
