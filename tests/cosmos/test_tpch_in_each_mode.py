"""dbt/tpch is built whole in each execution mode, and the ledger agrees with the sandbox's meter."""

import json
from importlib.metadata import version

import pytest

from tests.cosmos.test_watcher import PRODUCER_FIRST
from tests.support import ROOT
from tests.support.dbt_project import IMPORTS, dbt_dag, mapped
from tests.support.deployment import TPCH, XL, XS

PROJECT = ROOT / "dbt" / "tpch"


@pytest.fixture(autouse=True)
def policy(dex):
    dex.policy({"databases": [TPCH], "dev_database": "ANALYTICS", "dev_schema": "PUBLIC"})


def build(mode, arguments, project=PROJECT, profile=None, name="build"):
    return f"""{IMPORTS}
from cosmos.operators.{mode.lower()} import DbtBuild{mode}Operator as Build
{name} = Build(task_id={name!r}, project_dir={str(project)!r}, profile_config={profile or mapped()}, emit_datasets=False, {arguments})
"""


def check(dex, body):
    run = dex.run(body)
    assert run["run_state"] == "success"
    billed = [statement for statement in dex.sandbox.statements() if statement.warehouse]
    assert len(billed) > 10
    assert all(s.timeout <= 60 and json.loads(s.query_tag)["run_id"] == run["run_id"] for s in billed)
    shown = sum(
        task["dex_ledger"]["billed_seconds"] for task in run["tasks"].values() if "dex_ledger" in task
    )
    ledger, meter = ([read(name) for name in (XS, XL)] for read in (dex.billed, dex.sandbox.billed_seconds))
    print(f"ledger {sum(ledger):.2f} s, XComs {shown:.2f} s, meter {sum(meter):.2f} s")
    assert [*ledger, shown] == pytest.approx([*meter, sum(meter)], rel=0.01)
    dex.assert_ledger_equals_meter()
    assert dex.peek("select count(*) from revenue_by_region") == [(5,)]
    return run["tasks"]


def test_local(dex):
    check(dex, build("Local", ""))


def test_local_with_dbt_in_its_own_virtualenv(dex, dbt_virtualenv):
    dbt = str(dbt_virtualenv / "bin" / "dbt")
    check(dex, build("Local", f"invocation_mode=InvocationMode.SUBPROCESS, dbt_executable_path={dbt!r}"))


def test_virtualenv(dex, dbt_virtualenv):
    pins = [f"{name}=={version(name)}" for name in ("dbt-core", "dbt-snowflake")]
    check(
        dex,
        build(
            "Virtualenv",
            f"py_requirements={pins}, pip_install_options=['--no-deps'], virtualenv_dir={str(dbt_virtualenv)!r}",
        ),
    )


def test_watcher(dex):
    tasks = check(dex, dbt_dag(dex, PROJECT, "ExecutionMode.WATCHER", manifest=True) + PRODUCER_FIRST)
    for name in ("dbt.order_revenue.run", "dbt.order_revenue.test", "dbt.customer_history_snapshot"):
        assert tasks[name]["dex_ledger"]["statement_seconds"] > 0


def in_two_containers(mode, project, profile_on):
    """Each reserves only its profile's warehouse, and one of the models runs on the large one."""
    small = build(mode, "image='dbt', exclude='revenue_by_region'", project, profile_on(XS), "small")
    large = build(mode, "image='dbt', select='revenue_by_region'", project, profile_on(XL), "large")
    return f"{small}{large}small >> large"


def test_kubernetes(dex, image):
    def profile_on(warehouse):
        return mapped(f"profile_args={{'warehouse': {warehouse!r}}}")

    check(dex, in_two_containers("Kubernetes", image.holding(PROJECT), profile_on))


def test_docker(dex, image, checked_in):
    def profile_on(warehouse):
        return checked_in(file=f"{warehouse}.yml", warehouse=warehouse, threads=4)

    check(dex, in_two_containers("Docker", image.holding(PROJECT), profile_on))
