"""Work for a whole Airflow deployment: publishing the policy, announcing troubles, and the budget switch."""
