"""Checks who approves a request for budget, before Airflow takes the answer. A worker cannot know a user's rights."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow.api_fastapi.core_api import security
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from msgspec import json
from sqlalchemy import select

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import claims
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import approvals, settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.integration.task.options import RESUME
from airflow_dex.ui.access import Access


async def answer(task_key: TaskKey, airflow: Any, scope: Any, receive: Any, send: Any) -> None:
    """Pass the request on to the `airflow` app, unless it is an approval that its user may not give."""
    asked = await run_in_threadpool(_pending, task_key)
    if not (asked and asked.needs_checking):
        await airflow(scope, receive, send)
        return
    request, objection = Request(scope, receive), None
    with suppress(HTTPException):  # Airflow answers a user who is not logged in.
        user = await security.get_user(request, None, await security.bearer_scheme(request))
        if not await _rejects(request):
            objection = await run_in_threadpool(_objection, task_key, asked, user)
    body = [{"type": "http.request", "body": await request.body()}]

    async def again() -> Any:
        return body.pop() if body else await receive()

    await (JSONResponse({"detail": objection}, 403) if objection else airflow)(scope, again, send)


async def _rejects(request: Request) -> bool:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return bool((await request.json())["chosen_options"] == [approvals.REJECT])
    return False


def _pending(task_key: TaskKey) -> approvals.Request | None:
    ids = {key: getattr(task_key, key) for key in ("dag_id", "run_id", "task_id", "map_index")}
    with create_session() as session:
        kwargs = session.scalar(select(TaskInstance.next_kwargs).filter_by(**ids, next_method=RESUME))
    return json.decode(kwargs["request"], type=approvals.Request) if kwargs else None


def _objection(task_key: TaskKey, asked: approvals.Request, user: Any) -> str | None:
    access = Access(user)
    if not access.may_edit(task_key.dag_id):
        return "To approve, you need the right to edit this DAG."
    if str(user.get_id()) in asked.approvers:
        return None
    may_top_up = all(access.may_top_up(budget, task_key.dag_id) for budget in asked.budgets)
    if not (user.get_name() in asked.approvers if asked.approvers else may_top_up):
        return asked.who_may
    try:
        database = settings.ledger(in_api_server=True).database
        task_key = replace(task_key, deployment=LivePolicy().published.deployment)
        claims.claim(database, [approvals.permit(task_key, user.get_id())], time.time())
    except DexRefusal as refusal:
        return f"{refusal.message} Approvers whom the policy lists by id do not need the ledger here."
    return None
