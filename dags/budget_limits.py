"""Two tasks that are meant to fail: one is stopped by the server, and one is refused before it spends."""

from airflow.sdk import DAG

from airflow_dex.operators.sql import DexSQLExecuteQueryOperator

# A forgotten join condition.
RUNAWAY = """
    select max(a.l_extendedprice * b.l_discount + c.l_tax)
    from snowflake_sample_data.tpch_sf1.lineitem a,
         snowflake_sample_data.tpch_sf1.lineitem b,
         snowflake_sample_data.tpch_sf1.lineitem c
"""

with DAG("budget_limits", schedule=None, default_args={"retries": 1}, doc_md=__doc__):
    DexSQLExecuteQueryOperator(task_id="runaway", sql=RUNAWAY, budget="3s", ignore_estimate=True)

    # One minute of an X-Large is 0.27 credits, and dex.yml gives this DAG's runs 0.1.
    DexSQLExecuteQueryOperator(
        task_id="too_expensive",
        sql="select sum(l_quantity) from snowflake_sample_data.tpch_sf1.lineitem",
        hook_params={"warehouse": "TRANSFORMING_XL"},
    )
