"""Checks what a dbt build has left in Snowflake."""
