"""Serves the protocol of Snowflake's drivers on loopback, and puts every client's statements through the gate."""
