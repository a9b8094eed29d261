"""Guard, estimate, reserve, run, settle. It knows neither Airflow nor dbt; they are its clients."""
