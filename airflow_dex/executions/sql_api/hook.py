"""The hook through which our operators and triggers reach the SQL API. They reserve, and the hook does not."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import requests
from airflow.providers.common.compat.sdk import AirflowFailException

# The hook's own module has been renamed. The operator's has the class in every version of the provider.
from airflow.providers.snowflake.operators.snowflake import SnowflakeSqlApiHook
from tenacity import Retrying, retry_if_exception
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from airflow_dex.guard import quote

_HTTP_TIMEOUTS = (10, 60)
_RESULT_COMES_WITHIN = 120

_SELECT_TIMEOUT = 30
"""The timeout of a short query. After 45 s, the SQL API would answer with a handle in place of rows."""


class AnswerLost(AirflowFailException):
    """A request may have reached Snowflake, and no handle came back. A retry could run it twice."""


class SqlApiHook(SnowflakeSqlApiHook):
    """The stock hook, at the connection's own host and port, and careful about what it sends again."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.http_request_kwargs = {"timeout": _HTTP_TIMEOUTS, **self.http_request_kwargs}
        self.overrides: Callable[[], dict[str, Any]] = dict
        """Returns the fields that replace the stock ones, each time that a request is sent."""
        self.may_resend: Callable[[], bool] = lambda: False
        """Decides whether to resend a request whose answer was lost. The call may block."""
        self.statuses: deque[int] = deque(maxlen=20)
        """The HTTP statuses of the latest answers to a GET."""
        self.stored_names: dict[str, str] = {}
        """The role, database or schema to send in place of the connection's, since the SQL API folds no name."""
        self._timeout: dict[str, int] = {}

    def execute_query(self, *args: Any, timeout: int | None = None, **kwargs: Any) -> list[str]:
        """Send a request with a `timeout`, which older providers do not accept."""
        self._timeout = {} if timeout is None else {"timeout": timeout}
        return super().execute_query(*args, **kwargs)

    def get(self, path: str, query: dict[str, Any], *, role: str | None, warehouse: str) -> Any:
        """Read a resource of Snowflake's REST API, which shares the SQL API's address and tokens.

        Unless the call names a role and a warehouse, it takes the user's defaults, and spends there.
        """
        base = self._address(f"{self.account_identifier}.snowflakecomputing.com")
        context = {"X-Snowflake-Role": role, "X-Snowflake-Warehouse": warehouse}
        named = {key: quote(name).encode() for key, name in context.items() if name}

        def fetch(url: str, params: dict[str, Any]) -> requests.Response:
            response = requests.get(
                url, headers=self.get_headers() | named, params=params, **self.http_request_kwargs
            )
            self.statuses.append(response.status_code)
            if response.status_code >= 400:
                message = f"Snowflake answered {response.status_code} for {path}: {response.text[:500]}"
                raise requests.HTTPError(message, response=response)
            return response

        retrying = Retrying(**self.retry_config)  # type: ignore[arg-type]
        response, pause, waited = retrying(fetch, f"{base}/api/v2/{path}", query), 0.0, 0.0
        while response.status_code == 202:
            if (waited := waited + pause) > _RESULT_COMES_WITHIN:
                raise TimeoutError(f"Snowflake has not answered {path} in {_RESULT_COMES_WITHIN} s.")
            time.sleep(pause)
            # Only the path is taken from the answer, so the token goes to no other host.
            location = urlsplit(response.headers.get("Location", "")).path
            result = location or f"/api/v2/results/{response.json()['resultHandler']}"
            response, pause = retrying(fetch, f"{base}/{result.lstrip('/')}", {}), min(2, pause + 0.25)
        return response.json()

    def select(self, sql: str, *, role: str | None, warehouse: str, query_tag: str) -> list[list[str]]:
        """Run one short query beside the hook's own request, and return its few rows as text."""
        url = self._address(f"{self.account_identifier}.snowflakecomputing.com/api/v2/statements")
        body: dict[str, Any] = {
            "statement": sql,
            "timeout": _SELECT_TIMEOUT,
            "warehouse": warehouse,
            "parameters": {"query_tag": query_tag},
            **({"role": role} if role else {}),
        }

        def send() -> list[list[str]]:
            response = requests.post(url, headers=self.get_headers(), json=body, **self.http_request_kwargs)
            if response.status_code != 200:
                message = f"Snowflake answered {response.status_code} for a query: {response.text[:500]}"
                raise requests.HTTPError(message, response=response)
            return list(response.json()["data"])

        return Retrying(**self.retry_config)(send)  # type: ignore[arg-type]

    def _make_api_call_with_retries(
        self, method: str, url: str, headers: dict, params: dict | None = None, json: dict | None = None
    ) -> tuple[int, Any]:
        if json is None:
            answer: tuple[int, Any] = super()._make_api_call_with_retries(
                method, self._address(url), headers, params
            )
            self.statuses.append(answer[0])
            return answer
        return self._submit(
            self._address(url), headers, dict(params or {}), json | self._timeout | self.stored_names
        )

    async def _make_api_call_with_retries_async(
        self, method: str, url: str, *args: Any, **kwargs: Any
    ) -> Any:
        return await super()._make_api_call_with_retries_async(method, self._address(url), *args, **kwargs)

    @staticmethod
    def _should_raise_for_status(status: int) -> bool:
        """Whether a status is an HTTP error. 408 is a statement's timeout, and so an ordinary answer."""
        return status >= 400 and status not in (408, 422)

    def _process_response(self, status_code: int, resp: Any) -> Any:
        """Treat a 408 as a 422, the only status for which the stock method gives the error's code."""
        return super()._process_response(422 if status_code == 408 else status_code, resp)

    def _address(self, url: str) -> str:
        given, parts = self._get_static_conn_params, urlsplit(url)
        host, port = given.get("host") or parts.netloc, given.get("port")
        return parts._replace(netloc=f"{host}:{port}" if port else host).geturl()

    def _submit(self, url: str, headers: dict, params: dict, body: dict) -> tuple[int, Any]:
        lost = False

        def send() -> tuple[int, Any]:
            nonlocal lost
            try:
                response = requests.post(
                    url,
                    headers=headers,
                    params=params,
                    json=body | self.overrides(),
                    **self.http_request_kwargs,
                )
                if self._should_raise_for_status(response.status_code):
                    response.raise_for_status()
                return response.status_code, response.json()
            except requests.RequestException as error:
                lost, params["retry"] = lost or _may_have_arrived(error), "true"
                raise

        def again(error: BaseException) -> bool:
            if not isinstance(error, requests.RequestException):
                return False
            return self.may_resend() if _may_have_arrived(error) else self._should_retry_on_error(error)

        try:
            return Retrying(**{**self.retry_config, "retry": retry_if_exception(again)})(send)  # type: ignore[arg-type]
        except requests.RequestException as error:
            if not lost:
                raise
            raise AnswerLost(
                f"The answer to request {params['requestId']} was lost ({type(error).__name__}), so it may have "
                "run, and sending it again could run it twice. Look for this task's query tag in Snowflake's "
                "history, and clear the task if it is not there."
            ) from error


def _may_have_arrived(error: requests.RequestException) -> bool:
    if error.response is not None:
        return error.response.status_code >= 500
    # Only a failure to connect comes with a reason; a refused connection is a kind of ConnectTimeoutError.
    reason = getattr(error.args[0], "reason", None) if error.args else None
    never_connected = isinstance(reason, (ConnectTimeoutError, ProxyError))
    return not never_connected and "CERTIFICATE_VERIFY" not in str(reason)
