name: tpch
version: "1.0.0"
profile: tpch
require-dbt-version: ">=1.10.5"

flags:
  send_anonymous_usage_stats: false

models:
  tpch:
    staging:
      +materialized: view
    marts:
      +materialized: table

seeds:
  tpch:
    region_targets:
      +column_types:
        region: varchar(25)
        target_share: number(4, 3)
