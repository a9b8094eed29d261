"""The gate's client. This folder goes on dbt's path, so it holds nothing else."""
