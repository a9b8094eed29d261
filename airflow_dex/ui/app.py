"""The app under /dex, with the routes of the figures and the answers to errors. Each needs Airflow's login."""

from __future__ import annotations

from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, urlencode

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from starlette.exceptions import HTTPException

from airflow_dex.exceptions import DexRefusal
from airflow_dex.ui import download, in_force_page, policy_routes, top_up_routes
from airflow_dex.ui.link import airflow_root
from airflow_dex.ui.remedies import Remedies
from airflow_dex.ui.serving import HEADERS, LiveDep, PageDep, html_page

_STATIC = {path.name: path for path in (Path(__file__).parent / "static").rglob("*.*")}
_STATUS_OF = {"bad_argument": 400, "policy_invalid": 400, "not_allowed": 400, "confirmation_needed": 409}
_TITLES = {
    401: "You are not logged in",
    403: "You may not see this",
    404: "There is no such page",
    503: "The ledger cannot be read",
}
_WORDS = {
    403: "Airflow does not let your account do this. Ask an Airflow admin.",
    404: "Check the address, or start again from the overview.",
}

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)
app.include_router(top_up_routes.router)
app.include_router(policy_routes.router)


@app.get("/")
def show(live: LiveDep, page: PageDep) -> Response:
    return html_page(
        "page.html",
        page=page,
        remedies=Remedies(page),
        notices=in_force_page.notices(live, page.in_force, page.now),
    )


@app.get("/advice")
@app.get("/changes")
@app.get("/jumps")
def part(request: Request, page: PageDep) -> Response:
    """Render a part that loads after its page."""
    return html_page(f"{request.url.path.rpartition('/')[2]}.html", page=page)


@app.get("/state")
def state(page: PageDep) -> Response:
    return JSONResponse(Remedies(page).state, headers=HEADERS)


@app.get("/csv")
def csv(page: PageDep) -> Response:
    name = page.place.only or "dags"
    named = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(download.file_name(page, name))}"}
    return Response(download.as_csv(page, name), media_type="text/csv", headers=HEADERS | named)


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
    is_bare = error.detail == HTTPStatus(error.status_code).phrase
    return _problem(
        request, error.status_code, _WORDS.get(error.status_code, error.detail) if is_bare else error.detail
    )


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
    return html_page(
        "problem.html",
        status,
        is_down=status == 503,
        title=title,
        words=words,
        root=root,
        log_in=log_in if status == 401 else "",
    )
