"""The ways to run reserved work: a driver's statement, a SQL API request, work inside Snowflake, and a container."""
