"""A deployment whose policy is published, with no DAG processor around the publisher."""

import json
import time

import pytest
from airflow.dag_processing.bundles import manager
from airflow.dag_processing.bundles.local import LocalDagBundle
from airflow.models.dagbundle import DagBundleModel
from airflow.utils.session import create_session

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.labels import Labels
from airflow_dex.integration.deployment import rounds
from airflow_dex.integration.deployment.publisher import Publisher
from airflow_dex.integration.task import variables
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.live_policy import LivePolicy
from tests.cli.test_commands import command  # noqa: F401
from tests.support.deployment import _create_airflow_database


def _forget_bundles():
    """Airflow reads its list of bundles once in a process."""
    manager._load_bundle_config_snapshot.cache_clear()
    with create_session() as session:
        session.query(DagBundleModel).filter(DagBundleModel.name.in_(["main", "team"])).delete()


class Published:
    """The bundle `main` has the file that `dex.policy` writes, and `team` has none at first."""

    def __init__(self, dex):
        self.dex, self.publisher, self.bundles = dex, Publisher(), []
        for name in ("main", "team"):
            (dex.folder / name).mkdir()
            self.bundles.append(bundle := LocalDagBundle(name=name, path=str(dex.folder / name)))
            bundle.initialize()
        dex.policy_file, self.teams_file = (dex.folder / name / "dex.yml" for name in ("main", "team"))
        self.configure("main", "team")
        dex.policy()

    def configure(self, *names):
        kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
        listed = [
            {"name": name, "classpath": kind, "kwargs": {"path": str(self.dex.folder / name)}}
            for name in names
        ]
        self.dex.setenv(
            AIRFLOW__DEX__CONFIG_FILE="dex.yml",
            AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST=json.dumps(listed),
        )
        _forget_bundles()
        with create_session() as session:
            session.add_all(DagBundleModel(name=name) for name in names)

    def publish(self, publisher=None, now=None, commits=None):
        """A changed file is published once it has been seen twice."""
        for _ in range(2):
            found = (publisher or self.publisher).publish(self.bundles, commits or {}, now or time.time())
        return found

    def round(self):
        """Returns the gauges."""
        gauges = {}
        rounds.make_round(gauges.update)
        return gauges

    def task(self, dag_id="d", bundle="main", run_id="r", try_number=1, **labels):
        context = GateContext(
            TaskKey(dag_id, run_id, "t", try_number=try_number),
            LivePolicy(),
            Labels("t", bundle=bundle, **labels),
        )
        self.dex.closing.callback(context.close)
        return context

    def policy(self, dag_id="d", bundle="main"):
        return self.task(dag_id, bundle).policy("snowflake_default")


@pytest.fixture
def airflow_variables(dex, monkeypatch):
    """This process's Airflow has a database, which has none of our Variables afterwards."""
    _create_airflow_database()
    _forget_bundles()
    monkeypatch.setattr(rounds, "SECOND_TRY_AFTER", 0)
    yield variables
    for key in ("dex_policy", "dex_identity", "dex_switch"):
        variables.change(key, "", lambda _: None)


@pytest.fixture
def published(dex, airflow_variables):
    yield Published(dex)
    _forget_bundles()
