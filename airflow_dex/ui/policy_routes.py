"""The routes of the policy's pages: trying one, the one in force, and the switch."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any, Literal

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, BackgroundTasks
from fastapi.responses import Response
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import switching
from airflow_dex.integration.task import settings
from airflow_dex.ui import html, in_force_page, policy_page
from airflow_dex.ui.access import Access
from airflow_dex.ui.place import Id
from airflow_dex.ui.serving import OURS, LiveDep, html_page

router = APIRouter()


class PolicyText(BaseModel):
    action: Literal["replay", "init"]
    text: str


class WhichTask(BaseModel):
    dag_id: Id
    task_id: Id
    conn_id: Id


class Switching(BaseModel):
    mode: Literal["observe", "enforce"]
    lasts: str = ""
    why: str = ""
    dags: str = ""


@router.get("/policy")
def policy(user: GetUserDep, live: LiveDep) -> Response:
    _must_see_all(user)
    found = live.as_far_as_known()
    notices = in_force_page.notices(live, found, time.time())
    with suppress(DexRefusal):
        found = live.for_reading(settings.ledger(in_api_server=True))
    return html_page("policy.html", **policy_page.editor(found), user=user.get_id(), notices=notices)


@router.post("/policy", dependencies=OURS)
def try_policy(user: GetUserDep, live: LiveDep, asked: PolicyText) -> dict[str, str]:
    _must_see_all(user)
    work = policy_page.replayed if asked.action == "replay" else policy_page.written
    ledger = settings.ledger(in_api_server=True)
    result = work(ledger.database, live.for_reading(ledger), asked.text, time.time())
    return {"html": html.render(f"{asked.action}.html", result)}


@router.get("/in-force")
def in_force(user: GetUserDep, live: LiveDep) -> Response:
    _must_see_all(user)
    found, now = live.as_far_as_known(), time.time()
    notices, may_switch = in_force_page.notices(live, found, now), Access(user).may_switch()
    return html_page(
        "in_force.html", **in_force_page.summary(found, now), notices=notices, may_switch=may_switch
    )


@router.get("/history")
def history(user: GetUserDep, live: LiveDep) -> Response:
    _must_see_all(user)
    return html_page("history.html", **in_force_page.history(live.published))


@router.post("/applies", dependencies=OURS)
def applies(user: GetUserDep, live: LiveDep, asked: WhichTask) -> dict[str, str]:
    _must_see_all(user)
    ids = (asked.dag_id.strip(), asked.task_id.strip(), asked.conn_id.strip())
    found = live.for_reading(settings.ledger(in_api_server=True))
    return {"html": html.render("applies.html", in_force_page.applying(found, *ids, time.time()))}


@router.post("/switch", dependencies=OURS)
def switch(user: GetUserDep, live: LiveDep, asked: Switching, afterwards: BackgroundTasks) -> dict[str, str]:
    if not Access(user).may_switch():
        raise HTTPException(403, "The switch takes the right to edit Airflow's Variables.")
    found, dags = live.as_far_as_known(), asked.dags.replace(",", " ").split()
    if asked.mode == "observe":
        switching.turn_off(found, asked.lasts, asked.why, Access(user).name, dags)
    else:
        switching.turn_on(dags, Access(user).name)
    afterwards.add_task(switching.catch_up_alone, found)
    return {"mode": asked.mode}


def _must_see_all(user: Any) -> None:
    if Access(user).dags is not None:
        raise HTTPException(403, "A policy concerns every DAG, so this takes the right to read them all.")
