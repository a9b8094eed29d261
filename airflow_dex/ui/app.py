"""The routes under /dex. Each needs Airflow's login."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import BackgroundTasks, Depends, FastAPI, Header, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from airflow_dex.core.billing.budgets import Budget
from airflow_dex.core.ledger import top_ups
from airflow_dex.core.ledger.top_ups import Raise
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.deployment import switching
from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.ui import download, html, in_force_page, policy_page
from airflow_dex.ui.access import Access
from airflow_dex.ui.link import airflow_root
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import Id, Place

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").rglob("*.*")}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}
_STATUS_OF = {"bad_argument": 400, "policy_invalid": 400, "not_allowed": 400, "confirmation_needed": 409}
_TITLES = {
    401: "You are not logged in",
    403: "You may not see this",
    404: "There is no such page",
    503: "The ledger cannot be read",
}

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


def _live() -> LivePolicy:
    return LivePolicy()


LiveDep = Annotated[LivePolicy, Depends(_live)]


def _page(user: GetUserDep, live: LiveDep, place: Annotated[Place, Query()]) -> Page:
    access = Access(user)
    if place.dag_id and not access.may_see(place.dag_id):
        raise HTTPException(
            403, "It takes the right to read that DAG and its task instances. Ask an Airflow admin."
        )
    ledger = settings.ledger(in_api_server=True)
    return Page(ledger, place, access, live.for_reading(ledger), time.time())


def _from_our_page(x_requested_with: Annotated[str, Header()]) -> None:
    """Another site can make a browser send its cookie, but not this header."""


PageDep = Annotated[Page, Depends(_page)]
_OURS = [Depends(_from_our_page)]


class ForBudget(BaseModel):
    budget: str
    total: str
    """The period or run that the page showed."""
    amount: str


class ForTask(BaseModel):
    task_id: str
    map_index: int
    try_number: int
    amount: str


class TopUp(BaseModel):
    why: str
    budgets: list[ForBudget] = Field(default=[], max_length=100)
    tasks: list[ForTask] = Field(default=[], max_length=10_000)
    confirmed: bool = False


class Withdrawal(ForBudget):
    why: str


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


@app.get("/")
def show(live: LiveDep, page: PageDep) -> Response:
    return _html("page.html", page=page, notices=in_force_page.notices(live, page.in_force, page.now))


@app.get("/advice")
def advice(page: PageDep) -> Response:
    return _html("advice.html", page=page)


@app.get("/state")
def state(page: PageDep) -> Response:
    return JSONResponse(page.state, headers=_HEADERS)


@app.get("/csv")
def csv(page: PageDep) -> Response:
    name = page.place.only or "dags"
    named = {"Content-Disposition": f'attachment; filename="snowflake-{name}-{page.place.period}.csv"'}
    return Response(download.as_csv(page, name), media_type="text/csv", headers=_HEADERS | named)


@app.post("/top-up", dependencies=_OURS)
def top_up(user: GetUserDep, page: PageDep, asked: TopUp) -> dict[str, bool]:
    raises = [Raise.of(_budget(page, each), each.amount, page.price) for each in asked.budgets]
    cards = {card.task_key: card for card in page.cards if card.can_be_cleared} if asked.tasks else {}
    for each in asked.tasks:
        key = replace(page.key, task_id=each.task_id, map_index=each.map_index, try_number=each.try_number)
        if not page.rights.may_edit(key.dag_id):
            raise HTTPException(403, "More time for a task takes the right to edit its DAG.")
        if key not in cards:
            raise HTTPException(404, "That task has moved on since. Reload the page.")
        if lacks := cards[key].more_time:  # Or else it has been given that already.
            raises.append(Raise.more_time(key, each.amount, 3600 * lacks.credits / lacks.seconds))
    by = _signature(user, page, asked.why)
    return {"added": top_ups.top_up(page.ledger, raises, by, confirmed=asked.confirmed)}


@app.post("/withdraw", dependencies=_OURS)
def withdraw(user: GetUserDep, page: PageDep, asked: Withdrawal) -> dict[str, bool]:
    budget, by = _budget(page, asked), _signature(user, page, asked.why)
    return {"withdrawn": top_ups.withdraw(page.ledger, budget, asked.amount.strip() or None, page.price, by)}


@app.get("/policy")
def policy(user: GetUserDep, live: LiveDep) -> Response:
    _must_see_all(user)
    notices = in_force_page.notices(live, live.as_far_as_known(), time.time())
    return _html("policy.html", days=policy_page.DAYS, notices=notices)


@app.post("/policy", dependencies=_OURS)
def try_policy(user: GetUserDep, live: LiveDep, asked: PolicyText) -> dict[str, str]:
    _must_see_all(user)
    work = policy_page.replayed if asked.action == "replay" else policy_page.written
    ledger = settings.ledger(in_api_server=True)
    result = work(ledger.database, live.for_reading(ledger), asked.text, time.time())
    return {"html": html.render(f"{asked.action}.html", result)}


@app.get("/in-force")
def in_force(user: GetUserDep, live: LiveDep) -> Response:
    _must_see_all(user)
    found, now = live.as_far_as_known(), time.time()
    notices, may_switch = in_force_page.notices(live, found, now), Access(user).may_switch()
    return _html("in_force.html", **in_force_page.summary(found, now), notices=notices, may_switch=may_switch)


@app.get("/history")
def history(user: GetUserDep, live: LiveDep) -> Response:
    _must_see_all(user)
    return _html("history.html", **in_force_page.history(live.published))


@app.post("/applies", dependencies=_OURS)
def applies(user: GetUserDep, live: LiveDep, asked: WhichTask) -> dict[str, str]:
    _must_see_all(user)
    ids = (asked.dag_id.strip(), asked.task_id.strip(), asked.conn_id.strip())
    found = live.for_reading(settings.ledger(in_api_server=True))
    return {"html": html.render("applies.html", in_force_page.applying(found, *ids, time.time()))}


@app.post("/switch", dependencies=_OURS)
def switch(user: GetUserDep, live: LiveDep, asked: Switching, afterwards: BackgroundTasks) -> dict[str, str]:
    if not Access(user).may_switch():
        raise HTTPException(403, "The switch takes the right to edit Airflow's Variables.")
    found, dags = live.as_far_as_known(), asked.dags.replace(",", " ").split()
    if asked.mode == "observe":
        switching.turn_off(found, asked.lasts, asked.why, str(user.get_name()), dags)
    else:
        switching.turn_on(dags, str(user.get_name()))
    afterwards.add_task(switching.catch_up_alone, found)
    return {"mode": asked.mode}


@app.get("/static/{name}")
def static(name: str) -> Response:
    if name not in _STATIC:
        raise HTTPException(404)
    return FileResponse(_STATIC[name], headers={"Cache-Control": "private, no-cache"})


@app.exception_handler(DexRefusal)
def refused(request: Request, refusal: DexRefusal) -> Response:
    return _problem(request, _STATUS_OF.get(refusal.code, 503), refusal.message)


@app.exception_handler(HTTPException)
def turned_away(request: Request, error: HTTPException) -> Response:
    is_signed_out = error.status_code == 401 or "JWT" in error.detail
    if is_signed_out:
        return _problem(request, 401, "Log in to Airflow, and then open this page again.")
    return _problem(request, error.status_code, error.detail)


@app.exception_handler(RequestValidationError)
def malformed(request: Request, error: RequestValidationError) -> Response:
    problems = (
        f"{each['loc'][-1]}: {each['msg'].removeprefix('Value error, ')}." for each in error.errors()[:5]
    )
    return _problem(request, 422, " ".join(problems))


def _problem(request: Request, status: int, words: str) -> Response:
    if request.method == "POST":
        return JSONResponse({"detail": words}, status)
    root, page = airflow_root(), request.url.path.rpartition("/")[2]
    log_in = f"{root}/api/v2/auth/login?{urlencode({'next': f'{root}/dex/{page}?{request.url.query}'})}"
    title = _TITLES.get(status, "This address is not right")
    return _html(
        "problem.html",
        status,
        is_down=status == 503,
        title=title,
        words=words,
        root=root,
        log_in=log_in if status == 401 else "",
    )


def _html(template: str, status: int = 200, **content: Any) -> Response:
    return HTMLResponse(html.render(template, content), status, _HEADERS)


def _must_see_all(user: Any) -> None:
    if Access(user).dags is not None:
        raise HTTPException(403, "A policy concerns every DAG, so this takes the right to read them all.")


def _budget(page: Page, asked: ForBudget) -> Budget:
    budget = next((b for b in page.shared if (b.name, b.total) == (asked.budget, asked.total)), None)
    if budget is None:
        raise HTTPException(404, "That budget has reset, or does not apply here. Reload the page.")
    if not page.rights.may_top_up(budget, page.place.dag_id):
        raise HTTPException(403, f"That takes the right to edit every DAG that {budget.name} covers.")
    return budget


def _signature(user: Any, page: Page, why: str) -> top_ups.Signature:
    return top_ups.Signature(str(user.get_name()), why, page.now, page.key)
