"""Holds what the product sends to Snowflake against the table in `core/snowflake/sent.py`.

HTTP calls are seen as the sandbox receives them, from any process. SQL is seen as it leaves this process, where the
stack shows who wrote it: the product, or a client such as a test, a task or dbt.
"""

import ast
import inspect
import os
import re
from contextlib import contextmanager
from functools import cache
from itertools import pairwise, takewhile

import pytest

from airflow_dex.core.snowflake import sent as table
from airflow_dex.guard.words import words
from tests.support import ROOT

_PRODUCT = str(ROOT / "airflow_dex") + os.sep
_ROWS = {
    "statement": [row.syntax for row in table.STATEMENTS],
    "function": [*(row.syntax for row in table.FUNCTIONS), *table.PLAIN_FUNCTIONS],
    "view": [row.syntax for row in table.VIEWS],
    "call": [row.syntax for row in table.ENDPOINTS],
}
#: The tools that put the user's SQL inside their own.
_WRAPPERS = ("tools/dbt/", "tools/explore/query.py")
_NOT_FUNCTIONS = words(
    "ALL AND AS BY ELSE EXCEPT EXISTS FROM IN JOIN NOT ON OR OVER SAMPLE SELECT SYSTEM TABLE THEN USING VALUES WHEN WHERE"
)
#: Result chunks and staged files. In Snowflake, a cloud's storage serves these.
_STORAGE = re.compile(r"GET /results/[\w-]+/data_\d+|\w+ /storage/.*")


class Sent:
    def __init__(self):
        self.used, self.unlisted, self._is_checking = set(), [], False

    @contextmanager
    def checked(self):
        """Fails at the end of the block if the product has sent something that the table lacks."""
        from requests import Session
        from snowflake.connector.network import SnowflakeRestful

        request, api_request = SnowflakeRestful.request, Session.request

        def noting_request(rest, url, body=None, *args, **kwargs):
            if isinstance(body, dict) and "sqlText" in body:
                self._note_sql(body["sqlText"], _is_own_in_a_driver)
            return request(rest, url, body, *args, **kwargs)

        def noting_api_request(session, *args, **kwargs):
            if isinstance(body := kwargs.get("json"), dict) and "statement" in body:
                self._note_sql(body["statement"], _is_own_in_the_sql_api)
            return api_request(session, *args, **kwargs)

        self.unlisted, self._is_checking = [], True
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(SnowflakeRestful, "request", noting_request)
            patch.setattr(Session, "request", noting_api_request)
            try:
                yield
            finally:
                self._is_checking = False
        if self.unlisted:
            lines = "\n".join(dict.fromkeys(self.unlisted))
            pytest.fail(
                f"Find these in Snowflake's docs, and add them to core/snowflake/sent.py:\n{lines}", False
            )

    def note_call(self, method, path):
        if self._is_checking and not _STORAGE.fullmatch(call := f"{method} {path}"):
            self._note("call", call)

    def unused(self):
        return [syntax for rows in _ROWS.values() for syntax in rows if syntax not in self.used]

    def _note_sql(self, sql, is_own):
        from airflow_dex.sandbox.sql import lexer

        frames = list(_callers())
        if not is_own(sql, frames):
            return
        wraps = any(_file(frame).removeprefix(_PRODUCT).startswith(_WRAPPERS) for frame in frames)
        for statement in lexer.split(sql):
            keys = [
                token.key if token.kind in ("word", "symbol") else "?" for token in lexer.tokenize(statement)
            ]
            self._note("statement", text := " ".join(keys))
            if re.match(r"EXPLAIN|CREATE OR REPLACE TEMPORARY VIEW", text):
                continue  # The rest is the user's.
            for before, name in re.findall(r"(?:^|(?<= ))(?=(\S+) ([A-Z_][\w$]*) \()", text):
                is_function = name not in _NOT_FUNCTIONS and before not in ("TABLE", "INTO", "::")
                if is_function and (not wraps or name in _functions_in_wrappers()):
                    self._note("function", name)
            for view in re.findall(
                r"(?:SNOWFLAKE \. \w+|INFORMATION_SCHEMA) \. \w++(?! \()", "" if wraps else text
            ):
                self._note("view", view.replace(" ", ""))

    def _note(self, kind, text):
        if syntax := next((each for each in _ROWS[kind] if _pattern(kind, each).fullmatch(f" {text}")), None):
            self.used.add(syntax)
        else:
            self.unlisted.append(f"The {kind} {text[:200]}")


@cache
def _pattern(kind, syntax):
    """A row's syntax as a regular expression. Each word of SQL brings the space before it."""
    gap, value = ("", r"[^/]+") if kind == "call" else (" ", r" [\w$?]+(?: \. [\w$?]+)*")
    marks = {"<x>": value, "...": " .*", "[": "(?:", "]": ")?", "{": "(?:", "|": "|", "}": ")"}
    parts = re.findall(
        r"<x>|\.\.\.|[][{|}]|[^][{|}<]+" if kind == "call" else r"<x>|[][{|}]|[^][{|}\s]+", syntax
    )
    return re.compile(
        ("" if gap else " ") + "".join(marks.get(part) or gap + re.escape(part) for part in parts)
    )


def _callers():
    """Innermost first, without this file, the connector, and what only passes a call on."""
    frame = inspect.currentframe()
    while frame := frame.f_back:
        if _file(frame) != __file__ and not re.search(
            "/snowflake/connector/|/opened_early.py|/integration/wrap.py", _file(frame)
        ):
            yield frame


def _file(frame):
    return frame.f_code.co_filename


def _is_products(frame):
    return _file(frame).startswith(_PRODUCT) and not _file(frame).startswith(f"{_PRODUCT}sandbox")


def _is_own_in_a_driver(sql, frames):
    """The gate passes a client's statement on with `send(sql, is_clients=True)`. It may rewrite names in it."""
    inner = list(takewhile(_is_products, frames))
    send = next((frame for frame in inner if "is_clients" in frame.f_code.co_varnames), None)
    if not (send and send.f_locals["is_clients"]):
        return bool(inner)
    for frame, caller in pairwise(frames):
        if frame.f_code.co_name == "gated_request":
            return _is_products(caller) or _verb(sql) != _verb(frame.f_locals["sql"])
        if frame.f_code.co_qualname == "Queries._run":
            return _verb(sql) != _verb(frame.f_locals["body"]["sqlText"])
    return True


def _is_own_in_the_sql_api(sql, frames):
    """Anything but the `sql` of the operator that is running."""
    frames = takewhile(lambda frame: not _file(frame).endswith("/task_runner.py"), frames)
    selves = [frame.f_locals.get("self") for frame in frames if _is_products(frame)]
    return bool(selves) and all(
        getattr(getattr(each, "operator", None), "sql", None) != sql for each in selves
    )


def _verb(sql):
    return re.match(r"(?s)(?:\s|/\*.*?\*/|(?:--|//)[^\n]*)*+(\w*)", sql)[1].upper()


@cache
def _functions_in_wrappers():
    """The functions that their own texts call. Any other in their SQL is the user's."""
    paths = (
        path for path in (ROOT / "airflow_dex/tools").rglob("*.py") if any(map(str(path).count, _WRAPPERS))
    )
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_text())))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    return {name.upper() for text in texts if ">>>" not in text for name in re.findall(r"([\w$]+)\(", text)}


SENT = Sent()


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    SENT.used.update(getattr(node, "workeroutput", {}).get("sent", ()))


def pytest_sessionfinish(session):
    """After the whole suite has passed in CI, fail for a row that no test has made the product send."""
    config = session.config
    if hasattr(config, "workeroutput"):
        config.workeroutput["sent"] = sorted(SENT.used)
        return
    is_whole = config.args == ["tests"] and not any(
        map(config.getoption, ("keyword", "ignore", "deselect", "lf"))
    )
    if (
        os.environ.get("CI")
        and is_whole
        and session.exitstatus == 0
        and SENT.used
        and (unused := SENT.unused())
    ):
        lines = "\n".join(unused)
        print(
            f"\nNo test made the product send these. Test them, or take them out of core/snowflake/sent.py:\n{lines}"
        )
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
