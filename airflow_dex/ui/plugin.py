"""The plugin that Airflow finds through our entry point."""

from airflow.plugins_manager import AirflowPlugin


class DexPlugin(AirflowPlugin):
    name = "dex"
