"""The cluster policy that Airflow finds through our entry point."""
