"""Read-only tools for the data, on a budget: inventory, profile, relationships, query, cluster, drift."""
