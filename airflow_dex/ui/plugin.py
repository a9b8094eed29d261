"""The plugin that Airflow finds through our entry point. Every Airflow process imports it, so it imports little."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import BaseOperatorLink

from airflow_dex.integration.version_compat import HAS_APPROVALS, HAS_TOP_LEVEL_NAV

NAME = "Snowflake spend"

_ICON = "data:image/svg+xml," + quote(
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#7b8aa5" stroke-width="2" '
    'stroke-linecap="round"><path d="M3.3 19a10 10 0 1 1 17.4 0M12 14l4-4"/></svg>'
)
_NAV = {"nav_top_level": True} if HAS_TOP_LEVEL_NAV else {}
_TABS = {
    "dag": "dag_id={DAG_ID}",
    "dag_run": "dag_id={DAG_ID}&run_id={RUN_ID}",
    "task": "dag_id={DAG_ID}&task_id={TASK_ID}",
    "task_instance": "dag_id={DAG_ID}&run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}",
}
_ANSWER = re.compile(r"/api/v2/dags/([^/]+)/dagRuns/([^/]+)/taskInstances/([^/]+)/(-?\d{1,9})/hitlDetails$")


class Pages:
    """An ASGI app that loads the real one at its first request."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from airflow_dex.ui.app import app

        await app(scope, receive, send)


class Answers:
    """ASGI middleware that checks answers to required actions. Any other request costs one comparison."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if not (found := scope.get("method") == "PATCH" and _ANSWER.search(scope["path"])):
            await self._app(scope, receive, send)
            return
        from airflow_dex.core.billing.budgets import TaskKey
        from airflow_dex.ui.approving import answer

        await answer(TaskKey(found[1], found[2], found[3], int(found[4])), self._app, scope, receive, send)


class Tabs:
    """ASGI middleware that lists our tabs to every user. Any request but the list of plugins costs one comparison."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if not (scope.get("path", "").endswith("/api/v2/plugins") and scope.get("method") == "GET"):
            await self._app(scope, receive, send)
            return
        from airflow_dex.ui.tabs import list_plugins

        await list_plugins(DexPlugin.name, DexPlugin.external_views, self._app, scope, receive, send)


class SpendLink(BaseOperatorLink):
    """A link to the spend page, shown on every task that has a ledger entry, whatever its operator."""

    name = NAME

    def get_link(self, operator: Any, *, ti_key: Any) -> Any:
        from airflow_dex.ui.link import link_to

        return link_to(ti_key)


class DexPlugin(AirflowPlugin):
    """The pages and the link. With a listener, Airflow would refuse every DAG that has `end_from_trigger=True`."""

    name = "dex"
    fastapi_apps = [{"app": Pages(), "url_prefix": "/dex", "name": NAME}]  # noqa: RUF012
    fastapi_root_middlewares = [  # noqa: RUF012
        {"middleware": each, "name": NAME} for each in ((Tabs, Answers) if HAS_APPROVALS else (Tabs,))
    ]
    global_operator_extra_links = [SpendLink()]  # noqa: RUF012
    # The addresses are relative to Airflow's <base>, which holds its path prefix.
    external_views: list[Any] = [  # noqa: RUF012
        {"name": "Spend", "href": "dex/", "url_route": "dex", "icon": _ICON, **_NAV},
        *(
            {
                "name": NAME,
                "href": f"dex/?{ids}",
                "url_route": f"dex-{place}",
                "destination": place,
                "icon": _ICON,
            }
            for place, ids in _TABS.items()
        ),
    ]
