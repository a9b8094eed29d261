{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='order_date') }}

select
    order_date,
    count(*) as order_count,
    sum(revenue) as revenue
from {{ ref('order_revenue') }}
{% if is_incremental() %}
-- Recent days are built again, for orders that arrive late.
where order_date >= (select coalesce(dateadd(day, -7, max(order_date)), '1900-01-01'::date) from {{ this }})
{% endif %}
group by order_date
