version: 2

models:
  - name: order_revenue
    description: One row per order, with its revenue after discounts and before tax.
    columns:
      - name: order_key
        data_tests: [unique, not_null]
      - name: status
        data_tests:
          - accepted_values:
              arguments:
                values: [F, O, P]

  - name: revenue_by_region
    description: Each region's revenue and its share of the whole, beside its target.
    columns:
      - name: region
        data_tests: [unique]
      - name: target_share
        data_tests: [not_null]

  - name: daily_revenue
    description: Revenue by the day on which it was ordered.
    columns:
      - name: order_date
        data_tests: [unique, not_null]
