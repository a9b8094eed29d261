"""A real Airflow under a path prefix, with FAB's users and roles."""

import subprocess
import sys
from contextlib import suppress

import httpx

from tests.support.cluster import Cluster

PREFIX, PASSWORD = "/team/airflow", "only-for-tests"

_USERS = f"""
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

with get_application_builder() as builder:
    sm = builder.sm
    sales, editor = sm.add_role("Sales"), sm.add_role("Editor")
    for permission in sm.find_role("User").permissions:
        if permission.resource.name != "DAGs" or permission.action.name == "menu_access":
            sm.add_permission_to_role(sales, permission)
        if permission.resource.name != "Task Instances" or permission.action.name == "can_read":
            sm.add_permission_to_role(editor, permission)
    for action in ("can_read", "can_edit"):
        sm.add_permission_to_role(sales, sm.create_permission(action, "DAG:sales_hourly"))
        sm.add_permission_to_role(sales, sm.create_permission(action, "DAG:asking"))
    for name in ("admin", "user", "viewer", "sales", "editor"):
        last_name, role = "Lee" if name == "user" else "", sm.find_role(name.title())
        assert sm.add_user(name, name, last_name, f"{{name}}@example.com", role, {PASSWORD!r})
"""


class AirflowWithUsers(Cluster):
    """`admin` may do all, `user` and `viewer` have the stock roles, and `sales` may read and edit two DAGs alone.

    `editor` is a User who may not clear tasks.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.url += PREFIX
        self._has_users = False
        self.env |= {
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
            "AIRFLOW__FAB__CACHE_TTL": "1",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "120",
        }

    def client(self, user=None):
        client = httpx.Client(
            base_url=self.url, timeout=60, trust_env=False, headers={"X-Requested-With": "test"}
        )
        if user:
            client.headers["Authorization"] = f"Bearer {self.token_of(user)}"
        return client

    def _token(self):
        with suppress(httpx.TransportError):
            self._client.get("/api/v2/version")
            if not self._has_users:
                done = subprocess.run(
                    [sys.executable, "-c", _USERS], env=self.env, capture_output=True, text=True, check=False
                )
                assert done.returncode == 0, done.stderr
                self._has_users = True
            return self.token_of("admin")
        return None

    def token_of(self, user):
        answer = httpx.post(
            f"{self.url}/auth/token",
            json={"username": user, "password": PASSWORD},
            timeout=60,
            trust_env=False,
        )
        return answer.raise_for_status().json()["access_token"]
