"""The runs of task graphs, and their history."""
