"""What the /api/v2 endpoints share: bearer tokens, HTTP statuses, and the replies that a test makes fail."""

from __future__ import annotations

import gzip
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import jwt
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.account import Account

_METHODS = {
    "KEYPAIR_JWT": "key_pair",
    "OAUTH": "oauth",
    "PROGRAMMATIC_ACCESS_TOKEN": "programmatic_access_token",
}
Reply = tuple[int, Any]
RESULTS = "/api/v2/results"


class HttpError(Exception):
    def __init__(self, status: int, code: int, message: str) -> None:
        super().__init__(message)
        self.reply: Reply = status, {"code": f"{code:06d}", "message": message}


@dataclass(frozen=True)
class RestCall:
    account: Account
    request: Request
    body: dict[str, Any]
    user: str
    method: str

    def flag(self, name: str, *, default: bool = False) -> bool:
        return self.request.query_params.get(name, str(default)).lower() == "true"


Handler = Callable[[RestCall], Awaitable[Reply]]


def route(account: Callable[[], Account], verb: str, path: str, action: str, handler: Handler) -> Route:
    """Build an endpoint's route. ``action`` is the name under which a test can spoil its next reply."""

    async def endpoint(request: Request) -> Response:
        state = account()
        try:
            call = RestCall(state, request, _body(request, await request.body()), *_identify(state, request))
            status, body = await handler(call)
        except HttpError as error:
            status, body = error.reply
        except errors.SqlError as error:
            status, body = 422, failure(error)
        except ClientDisconnect:
            return Response(status_code=400)
        if not state.spoiled_replies[action]:
            handle = body.get("resultHandler") if status == 202 else None
            return JSONResponse(body, status, {"Location": f"{RESULTS}/{handle}"} if handle else None)
        if (instead := state.spoiled_replies[action].pop(0)) is None:
            request.scope["hang_up"]()
        return JSONResponse({"message": "The sandbox was told to fail this reply."}, instead or 500)

    return Route(path, endpoint, methods=[verb])


def failure(error: errors.SqlError) -> dict[str, Any]:
    return {"code": error.padded_code, "sqlState": error.state, "message": error.message}


def bad_payload() -> HttpError:
    return HttpError(400, 390142, "Incoming request does not contain a valid payload.")


def _body(request: Request, content: bytes) -> dict[str, Any]:
    try:
        zipped = request.headers.get("Content-Encoding") == "gzip"
        body = json.loads((gzip.decompress(content) if zipped else content) or "{}")
    except (OSError, ValueError):
        raise bad_payload() from None
    if not isinstance(body, dict):
        raise bad_payload()
    return body


def _identify(account: Account, request: Request) -> tuple[str, str]:
    """The user and the kind of credential. A JWT's expiry is checked, and its signature is not."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    quoted = token.removeprefix("Token=").strip('"')
    if scheme == "Snowflake" and (session := account.tokens.owner("session", quoted)) and not session.closed:
        if not account.tokens.works(session, quoted):
            raise HttpError(401, 390112, "Your session has expired. Please login again.")
        return session.user, "session"
    guess = "KEYPAIR_JWT" if token.count(".") == 2 else "OAUTH"
    kind = request.headers.get("X-Snowflake-Authorization-Token-Type", guess).upper()
    if scheme != "Bearer" or not token or kind not in _METHODS:
        raise HttpError(401, 390101, "Authorization header not found in the request data, or not valid.")
    if kind != "KEYPAIR_JWT":
        return "SANDBOX", _METHODS[kind]
    try:
        claims = jwt.decode(
            token, options={"verify_signature": False, "verify_exp": True, "require": ["sub", "exp"]}
        )
    except jwt.InvalidTokenError:
        raise HttpError(401, 390144, "JWT token is invalid.") from None
    return claims["sub"].split(".", 1)[-1].upper(), _METHODS[kind]
