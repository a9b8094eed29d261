"""The routes under /dex. Each needs Airflow's login."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import BaseModel

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.ledger import top_ups
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.tools.reports.budgets import last_seen
from airflow_dex.ui import html, page
from airflow_dex.ui.access import Access
from airflow_dex.ui.place import Place

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").rglob("*.*")}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


class TopUp(BaseModel):
    budget: str
    total: str
    """The period or run that the page showed."""
    amount: str
    why: str


@app.get("/")
def show(user: GetUserDep, place: Annotated[Place, Query()]) -> Response:
    content = page.content(settings.ledger(), place, _access(user, place), time.time())
    return HTMLResponse(html.render("page.html", content), headers=_HEADERS)


@app.get("/advice")
def advice(user: GetUserDep) -> Response:
    content = page.advice(settings.ledger(), Access(user).dags, time.time())
    return HTMLResponse(html.render("advice.html", content), headers=_HEADERS)


@app.post("/top-up")
def top_up(
    user: GetUserDep,
    place: Annotated[Place, Query()],
    asked: TopUp,
    # Another site can make a browser send its cookie, but not this header.
    x_requested_with: Annotated[str, Header()],
) -> dict[str, str]:
    access, ledger, now = _access(user, place), settings.ledger(), time.time()
    budgets, price = last_seen(ledger, place.dags(access.dags), now, place.run)
    budget = next((b for b in budgets if (b.name, b.total) == (asked.budget, asked.total)), None)
    if budget is None:
        raise HTTPException(404, "That budget has reset, or does not apply here. Reload the page.")
    if not access.may_top_up(budget, place.dag_id):
        raise HTTPException(403, f"A top-up takes the right to edit every DAG that {budget.name} covers.")
    task_key = place.run if place.run and not budget.period else TaskKey()
    top_ups.top_up(
        ledger, budget, asked.amount, price, top_ups.Signature(access.name, asked.why, now, task_key)
    )
    return {"budget": budget.name}


@app.get("/static/{name}")
def static(name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404)
    return FileResponse(_STATIC[name], headers={"Cache-Control": "private, max-age=3600"})


@app.exception_handler(DexRefusal)
def refused(request: Request, refusal: DexRefusal) -> Response:
    status = 400 if refusal.code == "bad_argument" else 503
    if request.method == "POST":
        return JSONResponse({"code": refusal.code, "detail": refusal.message}, status)
    return HTMLResponse(html.render("base.html", {"problem": refusal.message}), status, _HEADERS)


def _access(user: object, place: Place) -> Access:
    access = Access(user)
    if place.dag_id and not access.may_see(place.dag_id):
        raise HTTPException(403, "Forbidden")
    return access
