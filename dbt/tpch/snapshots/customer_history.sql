{% snapshot customer_history %}

{{ config(unique_key='customer_key', strategy='check', check_cols=['segment', 'nation']) }}

select customer_key, customer_name, segment, nation from {{ ref('stg_customers') }}

{% endsnapshot %}
