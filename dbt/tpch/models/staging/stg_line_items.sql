select
    l_orderkey as order_key,
    l_linenumber as line_number,
    l_quantity as quantity,
    l_extendedprice * (1 - l_discount) as revenue
from {{ source('tpch', 'lineitem') }}
