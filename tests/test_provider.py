"""The provider's info is valid and complete."""

import json
import pkgutil
from importlib import import_module, resources

import jsonschema
import pytest
from airflow.providers_manager import ProvidersManager
from airflow.sdk import BaseHook, BaseOperator, BaseSensorOperator
from airflow.triggers.base import BaseTrigger

from airflow_dex.provider import get_provider_info

BASES = {"hooks": BaseHook, "operators": BaseOperator, "sensors": BaseSensorOperator, "triggers": BaseTrigger}


def test_it_is_valid_against_airflows_schema():
    schema = json.loads(resources.files("airflow").joinpath("provider_info.schema.json").read_text())
    info = get_provider_info()
    jsonschema.validate(info, schema)
    # The schema lets a misspelt key through.
    assert info.keys() - schema["properties"].keys() == {"versions"}


@pytest.mark.parametrize("kind", BASES)
def test_it_lists_each_module_that_has_a_class_for_dag_authors(kind):
    def has_one(name):
        return any(
            key.startswith("Dex") and isinstance(value, type) and issubclass(value, BASES[kind])
            for key, value in vars(import_module(name)).items()
        )

    info, package = get_provider_info(), import_module(f"airflow_dex.{kind}")
    modules = [module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    [listed] = info[kind]
    assert listed["python-modules"] == list(filter(has_one, modules))
    assert listed["integration-name"] in [each["integration-name"] for each in info["integrations"]]


def test_airflow_lists_the_triggers_and_keeps_the_stock_hook_for_snowflake_connections():
    manager = ProvidersManager()
    triggers = [each.trigger_class_name for each in manager.trigger if each.package_name == "airflow-dex"]
    assert sorted(triggers) == ["airflow_dex.triggers.budget", "airflow_dex.triggers.sql_api"]
    assert manager.hooks["snowflake"].package_name == "apache-airflow-providers-snowflake"
