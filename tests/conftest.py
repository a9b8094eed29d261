"""Keeps every test on this machine, and out of the user's own Airflow."""

import os
import sys
import tempfile
from pathlib import Path

os.environ.update(
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    DBT_DISABLE_VERSION_CHECK="true",
    SF_DISABLE_MINICORE="true",
    AIRFLOW__COSMOS__ENABLE_TELEMETRY="False",
    DBT_SEND_ANONYMOUS_USAGE_STATS="False",
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    # A Cosmos group runs `dbt ls` while its file is imported, which on a busy machine outlasts the defaults.
    AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="280",
    AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT="290",
)
_HOME = tempfile.TemporaryDirectory(prefix="dex-tests-")
os.environ["AIRFLOW_HOME"] = _HOME.name
os.environ["AIRFLOW__COSMOS__CACHE_DIR"] = f"{_HOME.name}/cosmos"
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

pytest_plugins = [
    f"tests.support.{name}" for name in ("fixtures", "long_tests", "sent", "speed", "virtualenvs")
]
