"""What the gate asks of Snowflake. All of it is free: none of it wakes a warehouse or keeps one up."""
