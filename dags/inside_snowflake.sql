-- What inside_snowflake.py starts. Run it once, as a role that may create these objects.
create schema if not exists analytics.etl;

-- Nothing else bounds a refresh or a dbt project's statement.
alter warehouse transforming_xs set statement_timeout_in_seconds = 300;

create table analytics.etl.orders (status varchar, amount number(12, 2));
create table analytics.etl.loads (ended_at timestamp_ltz);

-- The root's timeout covers the graph, and the finalizer has its own.
create task analytics.etl.load_orders warehouse = transforming_xs user_task_timeout_ms = 300000 as
  insert overwrite into analytics.etl.orders
  select o_orderstatus, o_totalprice from snowflake_sample_data.tpch_sf1.orders;

create task analytics.etl.drop_empty_orders warehouse = transforming_xs after analytics.etl.load_orders as
  delete from analytics.etl.orders where amount = 0;

create task analytics.etl.note_load
  serverless_task_max_statement_size = 'XSMALL' user_task_timeout_ms = 30000 finalize = analytics.etl.load_orders as
  insert into analytics.etl.loads select current_timestamp();

alter task analytics.etl.drop_empty_orders resume;
alter task analytics.etl.note_load resume;

-- With DOWNSTREAM and nothing downstream, it refreshes only when it is told to.
create dynamic table analytics.etl.revenue
  target_lag = downstream warehouse = transforming_xs initialize = on_schedule as
  select status, sum(amount) as amount from analytics.etl.orders group by status;
