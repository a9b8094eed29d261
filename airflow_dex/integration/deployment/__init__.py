"""What one Airflow does as a whole: it publishes its policy, tells of its troubles, and has a switch."""
