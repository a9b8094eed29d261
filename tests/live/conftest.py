"""Points the live suite at a real account when DEX_TEST_SNOWFLAKE_* is set, and else at the sandbox."""

import json
import os

import pytest

PREFIX = "DEX_TEST_SNOWFLAKE_"
REQUIRED = ("account", "user", "warehouse", "database")


@pytest.fixture
def account(dex):
    """A deployment whose policy pins the test warehouse, with 20 s a task and 300 s in all."""
    given = {
        name.removeprefix(PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(PREFIX)
    }
    dex.warehouse = given.get("warehouse", "TRANSFORMING_XS").upper()
    if given:
        assert given.keys() >= set(REQUIRED), f"Set {', '.join(PREFIX + key.upper() for key in REQUIRED)}."
        own = {
            "login": given.pop("user"),
            "password": given.pop("password", None),
            "schema": given.pop("schema", "PUBLIC"),
        }
        dex.setenv(
            AIRFLOW_CONN_SNOWFLAKE_DEFAULT=json.dumps({"conn_type": "snowflake", **own, "extra": given})
        )
        del os.environ["REQUESTS_CA_BUNDLE"]  # The sandbox's; the `dex` fixture restores the user's own.
    dex.policy({"warehouse": dex.warehouse}, {"ceiling": 20, "session_ceiling": 300})
    return dex
