"""Gives the pages' link and tabs to users who may not list Airflow's plugins, such as FAB's User and Viewer."""

from __future__ import annotations

from typing import Any

from airflow.api_fastapi.core_api import security
from airflow.api_fastapi.core_api.datamodels.plugins import PluginCollectionResponse, PluginResponse
from fastapi import HTTPException, Request
from fastapi.responses import Response


async def list_plugins(
    name: str, views: list[Any], airflow: Any, scope: Any, receive: Any, send: Any
) -> None:
    """Pass the request on to the `airflow` app. If that forbids a logged-in user, list only this plugin's views."""
    is_replaced = False

    async def send_unless_forbidden(message: Any) -> None:
        nonlocal is_replaced
        if message["type"] == "http.response.start" and message["status"] == 403:
            is_replaced = await _is_logged_in(Request(scope))
        if not is_replaced:
            await send(message)

    await airflow(scope, receive, send_unless_forbidden)
    if is_replaced:
        empty: dict[str, Any] = {
            key: [] for key, field in PluginResponse.model_fields.items() if field.is_required()
        }
        plugin = PluginResponse.model_validate(empty | {"name": name, "source": "", "external_views": views})
        listed = PluginCollectionResponse(plugins=[plugin], total_entries=1)
        await Response(listed.model_dump_json(), media_type="application/json")(scope, receive, send)


async def _is_logged_in(request: Request) -> bool:
    """Whether the request's login is valid. The status cannot tell, since Airflow answers 403 to a forged token too."""
    try:
        await security.get_user(request, None, await security.bearer_scheme(request))
    except HTTPException:
        return False
    return True
