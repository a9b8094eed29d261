select
    orders.order_key,
    orders.customer_key,
    orders.order_date,
    orders.status,
    count(*) as line_count,
    sum(line_items.quantity) as quantity,
    sum(line_items.revenue) as revenue
from {{ ref('stg_orders') }} as orders
inner join {{ ref('stg_line_items') }} as line_items on line_items.order_key = orders.order_key
group by orders.order_key, orders.customer_key, orders.order_date, orders.status
