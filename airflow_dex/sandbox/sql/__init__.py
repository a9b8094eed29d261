"""Reading Snowflake SQL, and turning it into DuckDB SQL."""
