select
    customer.c_custkey as customer_key,
    customer.c_name as customer_name,
    customer.c_mktsegment as segment,
    nation.n_name as nation,
    region.r_name as region
from {{ source('tpch', 'customer') }} as customer
inner join {{ source('tpch', 'nation') }} as nation on nation.n_nationkey = customer.c_nationkey
inner join {{ source('tpch', 'region') }} as region on region.r_regionkey = nation.n_regionkey
