"""What every route needs: the page that the user may see, the live policy, and the headers of an answer."""

from __future__ import annotations

import time
from typing import Annotated, Any

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import Depends, Header, Query
from fastapi.responses import HTMLResponse, Response
from starlette.exceptions import HTTPException

from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.ui import html
from airflow_dex.ui.access import Access
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import Place

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
}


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
    """Require a header that another site cannot make a browser send, as it can the cookie."""


PageDep = Annotated[Page, Depends(_page)]
OURS = [Depends(_from_our_page)]


def html_page(template: str, status: int = 200, **content: Any) -> Response:
    return HTMLResponse(html.render(template, content), status, HEADERS)
