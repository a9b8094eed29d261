"""Read-only looks at the data, under the same budget: inventory, profile, relationships, query, cluster, drift."""
