version: 2

sources:
  - name: tpch
    database: SNOWFLAKE_SAMPLE_DATA
    schema: TPCH_SF1
    tables:
      - name: orders
        config:
          # TPC-H's last order is from August 1998, so these limits are about 50 and 100 years.
          loaded_at_field: o_orderdate::timestamp_ntz
          freshness:
            warn_after: {count: 18250, period: day}
            error_after: {count: 36500, period: day}
      - name: lineitem
      - name: customer
      - name: nation
      - name: region
