{{ config(snowflake_warehouse='TRANSFORMING_XL') }}

with regions as (
    select
        customers.region,
        count(*) as order_count,
        sum(orders.revenue) as revenue
    from {{ ref('order_revenue') }} as orders
    inner join {{ ref('stg_customers') }} as customers on customers.customer_key = orders.customer_key
    group by customers.region
)

select
    regions.region,
    regions.order_count,
    regions.revenue,
    (regions.revenue / sum(regions.revenue) over ())::number(5, 4) as revenue_share,
    targets.target_share
from regions
left join {{ ref('region_targets') }} as targets on targets.region = regions.region
