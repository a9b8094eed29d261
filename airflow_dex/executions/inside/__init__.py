"""Work that runs inside Snowflake, where no session's timeout reaches: task graphs, dbt projects and refreshes."""
