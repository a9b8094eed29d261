"""Waits for a day's extract, merges it and refreshes the mart. Airflow sequences, and Snowflake does the work.

dex.yml gives it a monthly budget, so a backfill stops when that is spent. Raise the budget, then run
`airflow backfill create --reprocess-behavior failed` over the same dates.
It needs the two procedures, and the connection `fs_default` with the landing folder as its `path`.
"""

from datetime import datetime

from airflow.providers.standard.sensors.filesystem import FileSensor
from airflow.sdk import DAG

from airflow_dex.operators.sql import DexSQLExecuteQueryOperator

with DAG(
    "orders_daily",
    schedule="@daily",
    start_date=datetime(2026, 1, 1),
    catchup=False,
    max_active_runs=1,
    is_paused_upon_creation=True,
    default_args={"retries": 2},
    doc_md=__doc__,
):
    wait_for_extract = FileSensor(
        task_id="wait_for_extract", filepath="orders/{{ ds }}/_SUCCESS", mode="reschedule", timeout=3 * 3600
    )
    merge_orders = DexSQLExecuteQueryOperator(
        task_id="merge_orders",
        sql="call analytics.etl.merge_orders(%(day)s)",
        parameters={"day": "{{ ds }}"},
        access="write",
        budget="10m",
    )
    refresh_marts = DexSQLExecuteQueryOperator(
        task_id="refresh_marts", sql="call analytics.etl.refresh_marts()", access="write", budget="5m"
    )

    wait_for_extract >> merge_orders >> refresh_marts
