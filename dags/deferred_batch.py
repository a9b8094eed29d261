"""Rebuilds a table in one transaction through the SQL API. A triggerer waits for it, and no worker."""

from airflow.sdk import DAG

from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator

with DAG("deferred_batch", schedule=None, doc_md=__doc__):
    DexSnowflakeSqlApiOperator(
        task_id="rebuild",
        sql="""
            create table if not exists analytics.public.orders_by_status (status varchar, orders int);
            begin;
            delete from analytics.public.orders_by_status;
            insert into analytics.public.orders_by_status
            select o_orderstatus, count(*) from snowflake_sample_data.tpch_sf1.orders group by 1;
            commit;
        """,
        access="write",
        budget="5m",  # For the whole batch.
        deferrable=True,
    )
