"""What differs between the supported versions of Airflow and of its Snowflake provider.

Names that have only moved are imported from `airflow.providers.common.compat.sdk`. Every Airflow process imports
this module, so it imports neither the provider nor the gate.
"""

from __future__ import annotations

from importlib import metadata
from pkgutil import resolve_name
from typing import Any

import airflow
from packaging.version import Version

AIRFLOW_VERSION = airflow.__version__
_AIRFLOW_3_2 = Version(AIRFLOW_VERSION).release >= (3, 2)
_AIRFLOW_3_3 = Version(AIRFLOW_VERSION).release >= (3, 3)
_PROVIDER = Version(metadata.version("apache-airflow-providers-snowflake")).release

HAS_APPROVALS = _AIRFLOW_3_3
"""Any task can wait for a person's answer, by raising `TaskAwaitingInput`."""

HAS_TRIGGER_ON_KILL = _AIRFLOW_3_3
"""A trigger is told when its task is cleared or marked."""

HAS_THREAD_SAFE_COMMS = _AIRFLOW_3_2
"""Any of a task's threads may ask Airflow something."""

CAN_RESCHEDULE_ANY_TASK = _AIRFLOW_3_2
"""The scheduler keeps to the date of a reschedule even for a task that is no sensor."""

TELLS_TASKS_THEIR_TEAM = _AIRFLOW_3_3
"""A task's DAG run has `team_name`."""

HAS_TOP_LEVEL_NAV = _AIRFLOW_3_3
"""A plugin's page can have its own button in the side bar."""

STOCK_TRIGGER_CANCELS = HAS_TRIGGER_ON_KILL and _PROVIDER >= (6, 17)
"""A stock SQL API request is cancelled when its deferred task is cleared or marked."""

SQL_API_HOOK_MODULE = "airflow.providers.snowflake.hooks." + (
    "sql_api" if _PROVIDER >= (6, 20) else "snowflake_sql_api"
)

SQL_API_OPERATOR_DEFAULTS = {"timeout": None, "durable": False, "cancel_on_kill": True}
"""How a stock SQL API operator behaves where its provider is older than the argument."""

STATS = "airflow.sdk.observability.stats" if _AIRFLOW_3_3 else "airflow.providers.common.compat.sdk:Stats"
"""The owner of `incr` and `gauge`: `module`, or `module:Class`."""

DEFERRAL_ERRORS_MODULE = "airflow.sdk.exceptions" if _AIRFLOW_3_2 else "airflow.exceptions"

DAG_BAG_MODULE = "airflow.dag_processing.dagbag" if _AIRFLOW_3_2 else "airflow.models.dagbag"


def stats() -> Any:
    return resolve_name(STATS)


def deferral_errors() -> tuple[type[BaseException], ...]:
    """The errors that a task raises when its deferral has failed or timed out."""
    module = resolve_name(DEFERRAL_ERRORS_MODULE)
    return module.TaskDeferralError, module.TaskDeferralTimeout


def dag_bag(folder: Any) -> Any:
    return resolve_name(DAG_BAG_MODULE).DagBag(folder)


def bundle_bag(bundle: Any) -> Any:
    """The DAGs of one of Airflow's bundles, which may import from it."""
    return resolve_name(DAG_BAG_MODULE).BundleDagBag(bundle.path, bundle_path=bundle.path)


def reschedule_error() -> type[Exception]:
    kind: type[Exception] = resolve_name(DEFERRAL_ERRORS_MODULE).AirflowRescheduleException
    return kind
