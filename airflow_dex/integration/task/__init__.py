"""What the adapters share: Airflow's settings, connections and the running task, joined to a gate."""
