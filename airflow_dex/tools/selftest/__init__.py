"""Finds out, on a user's own account, which reading of each assumption about Snowflake is true."""
