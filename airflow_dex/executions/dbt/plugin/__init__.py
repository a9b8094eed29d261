"""The folder that is put on dbt's path."""
