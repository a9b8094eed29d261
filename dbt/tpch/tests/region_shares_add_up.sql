select sum(revenue_share) as total
from {{ ref('revenue_by_region') }}
having abs(sum(revenue_share) - 1) > 0.001
