"""What the proxy does for dbt beyond other clients: it charges each node, and keeps tables whole."""
