"""docker-compose.yaml without an engine: Compose validates it, and its commands run here directly."""

import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from airflow_dex.core.ledger import reading
from airflow_dex.core.ledger.database import Database
from tests.support import ROOT
from tests.support.cluster import Cluster
from tests.support.postgres import with_driver
from tests.support.programs import free_port, lacking, until


@pytest.fixture(scope="module")
def services():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if (
            shutil.which(compose[0])
            and not subprocess.run([*compose, "version"], capture_output=True, check=False).returncode
        ):
            return YAML(typ="safe").load(subprocess.check_output([*compose, "config"], cwd=ROOT))["services"]
    return lacking("Docker Compose")


class Composed(Cluster):
    """The services' own commands, with this machine's paths and ports in place of the containers'."""

    def __init__(self, home, services, postgres):
        self.ledger, database = postgres.new_database(), postgres.new_database()
        self._here = {
            "postgresql://airflow:airflow@postgres:5432/dex_ledger": self.ledger,
            "postgresql+psycopg://airflow:airflow@postgres:5432/airflow": with_driver(database),
            "/project": str(home),
            "/sandbox": str(home / "sandbox"),
            "0.0.0.0": "127.0.0.1",
            "8443": str(free_port()),
        }
        self._services = services
        dags = {name: (ROOT / "dags" / name).read_text() for name in ("budget_limits.py", "dex.yml")}
        env = {name: self._local(value) for name, value in services["scheduler"]["environment"].items()}
        del env["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"]
        assert services["migrate"]["command"] == ["airflow", "db", "migrate"]  # Which Cluster runs first.
        lasting = sorted(services.keys() - {"postgres", "migrate"}, key=lambda name: name != "sandbox")
        super().__init__(home, database, dags, env, components=lasting)

    def command(self, component):
        if component != "sandbox":
            until((self.home / "sandbox" / "env.sh").exists, 120)
        return [
            self._local(word).replace("--name=sandbox", "--name=127.0.0.1")
            for word in self._services[component]["command"]
        ]

    def _local(self, text):
        for theirs, ours in self._here.items():
            text = text.replace(theirs, ours)
        return text


@pytest.mark.timeout(600)
def test_the_start_up_commands_bring_up_a_gated_airflow(services, postgres, tmp_path):
    assert [
        "127.0.0.1" in str(port) for service in services.values() for port in service.get("ports", ())
    ] == [True]
    with Composed(tmp_path, services, postgres) as airflow:
        assert airflow.trigger("budget_limits").ended() == "failed"
    refusals = reading.find(Database(with_driver(airflow.ledger)), kind="refusal")
    assert {entry["task_id"]: entry["code"] for entry in refusals} == {
        "runaway": "killed_at_budget",
        "too_expensive": "budget_too_small",
    }
