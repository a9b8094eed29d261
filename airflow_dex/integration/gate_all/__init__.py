"""`[dex] gate_all`: gates stock tasks with no edit to their DAGs."""
