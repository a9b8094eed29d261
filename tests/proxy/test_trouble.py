"""The proxy short of descriptors, with clients that vanish, and with faults of its own."""

import errno
import logging
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile

import psutil
import pytest
from snowflake.connector.errors import DatabaseError

from airflow_dex.core.gate.session import Rules, Session
from airflow_dex.executions.proxy import login_request, queries
from tests.gate.test_budgets import QUERY, wait
from tests.proxy.test_protocol import call, submit
from tests.support.deployment import XS
from tests.support.programs import until


def test_it_accepts_again_after_a_moment_with_no_free_descriptor(serve, monkeypatch):
    accept, failures = socket.socket.accept, [OSError(errno.EMFILE, "Too many open files")] * 3
    served = serve()

    def short_of_descriptors(listener):
        if listener is served.proxy.listener and failures:
            raise failures.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", short_of_descriptors)
    served.connect()  # The accept that was already waiting takes this one.
    assert (served.connect().cursor().execute("select 1").fetchall(), failures) == ([(1,)], [])


def test_a_client_that_leaves_without_logging_out_keeps_no_descriptor(dex, serve):
    def to_snowflake():
        return sum(each.raddr[1:] == (dex.sandbox.port,) for each in psutil.Process().net_connections())

    served = serve()
    login = {"data": {"PASSWORD": served.secret}}
    tokens = [call(served, "", "/session/v1/login-request", login).json()["data"]["token"]]
    before = to_snowflake()
    for _ in range(8):
        tokens.append(call(served, "", "/session/v1/login-request", login).json()["data"]["token"])
        assert submit(served, tokens[-1], "show tables")["success"]
    until(lambda: to_snowflake() <= before + 1)
    assert submit(served, tokens[0], QUERY)["success"]


@pytest.mark.parametrize(
    ("owner", "name"), [(login_request, "accepted"), (queries, "reply_of"), (queries.Queries, "result")]
)
def test_an_error_of_its_own_is_logged_and_named(serve, monkeypatch, caplog, owner, name):
    monkeypatch.setattr(owner, name, lambda *_, **__: {}["surprise"])
    with pytest.raises(DatabaseError, match="KeyError: 'surprise'"):
        serve().connect().cursor().execute("select 1")
    assert any(each.levelno == logging.ERROR and each.exc_info[0] is KeyError for each in caplog.records)


def test_a_statement_that_meets_503_behind_the_proxy_still_gets_its_whole_budget(dex, serve, network):
    cursor = serve(budget=5).connect().cursor()
    unavailable = network.add(wait(4), status=503, lasts=2.5)
    cursor.execute(wait(4))
    assert len(unavailable.met) > 1 and dex.sent(wait(4))[0].error_code is None


def test_the_guard_checks_while_other_threads_create_tables(serve):
    context = serve().context
    guard, [account] = context.gate.guard, context.gate.accounts.values()
    session = Session(context.gate.task_key, Rules(account), XS)
    guard.allow_created(("D", "S", f"T{number}") for number in range(50_000))
    with ThreadPoolExecutor() as pool:
        checks = pool.submit(
            lambda: [guard.check(session, f"select * from x{n}.information_schema.tables") for n in range(20)]
        )
        for number in takewhile(lambda _: not checks.done(), count()):
            guard.allow_created([("D", "S", f"U{number}")])
    assert len(checks.result()) == 20
