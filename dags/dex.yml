snowflake:
  warehouse: TRANSFORMING_XS            # the pin; the connection's default is never spent on
  other_warehouses: [TRANSFORMING_XL]   # usable where a task or a model names it
  databases: [SNOWFLAKE_SAMPLE_DATA.TPCH_SF1]
  dev_database: ANALYTICS
  dev_schema: DBT_TPCH
  credit_price_usd: 3.00

budget:
  ceiling: 15m             # each task's statement time
  run_ceiling: 2 credits   # each run's bill
  session_ceiling: 4h      # each UTC day's bill

teams:
  finance: [sample_finance, "orders_*", stock_orders]
  sales: [sample_sales, tpch_pipeline]
  platform: [sample_checks, budget_limits, deferred_batch, heavy_rebuild, inside_snowflake]

overrides:
  - dags: [budget_limits]
    budget: {run_ceiling: 0.1 credits}
  - dags: [orders_daily]
    snowflake: {suspend_when_done: true}

budgets:
  orders: {limit: 20m, per: month, dags: [orders_daily]}
