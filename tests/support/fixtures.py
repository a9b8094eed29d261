"""Fixtures for every test folder."""

from contextlib import ExitStack

import pytest

from tests.support import postgres as pg
from tests.support.programs import lacking


@pytest.fixture(scope="session")
def postgres():
    if not pg.binaries():
        lacking("Postgres")
    with pg.Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "psycopg", "psycopg2"])
def ledger_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return pg.with_driver(request.getfixturevalue("postgres").new_database(), request.param)


@pytest.fixture(scope="session")
def shared_sandbox():
    from airflow_dex.sandbox import Sandbox
    from tests.support.faulty_network import in_front_of_new_sandboxes

    with ExitStack() as stack:
        with in_front_of_new_sandboxes():
            sandbox = stack.enter_context(Sandbox(auto_suspend=60, suspend_check=0))
        yield sandbox


@pytest.fixture
def network(dex):
    """Puts faults between the test and its sandbox."""
    from tests.support.faulty_network import NETWORK

    yield NETWORK
    NETWORK.mend()


@pytest.fixture
def dex(shared_sandbox, tmp_path, monkeypatch):
    """A fresh sandbox, policy and ledger, which this process's Airflow is pointed at.

    Its role has only the documented grants, and the test fails if the product sends something undocumented.
    """
    from tests.support.deployment import Deployment
    from tests.support.sent import SENT

    deployment = Deployment(shared_sandbox, tmp_path, monkeypatch)
    with SENT.checked(), deployment.closing:
        yield deployment


@pytest.fixture(params=["sqlite", "postgres"])
def dex_on_each_ledger(request, dex):
    if request.param == "postgres":
        dex.use_ledger(request.getfixturevalue("postgres").new_database())
    return dex
