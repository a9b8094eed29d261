"""Tasks, and the runs of their graphs."""
