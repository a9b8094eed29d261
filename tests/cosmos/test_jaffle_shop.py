"""A public dbt project, unedited, on the sandbox's defaults."""

import shutil

import pytest

from tests.support import ROOT
from tests.support.dbt_project import dbt_dag
from tests.support.deployment import XS

PROJECT = ROOT.parent / "shared" / "dbt-projects" / "jaffle-shop-classic"


def test_the_ledger_agrees_with_the_meter(dex):
    if not PROJECT.is_dir():
        pytest.skip(f"The project is not in {PROJECT}")
    dex.sandbox.reset(suspend_check=30)
    project = shutil.copytree(PROJECT, dex.folder / "jaffle_shop", copy_function=shutil.copyfile)
    for folder in (project, *filter(lambda path: path.is_dir(), project.rglob("*"))):
        folder.chmod(0o755)
    run = dex.run(dbt_dag(dex, project, manifest=True))

    assert (run["run_state"], len(run["tasks"])) == ("success", 13)
    ledger, meter = dex.billed(), dex.sandbox.billed_seconds(XS)
    print(f"ledger {ledger:.2f} s, meter {meter:.2f} s")
    assert ledger == pytest.approx(meter, rel=0.01)
    assert dex.peek("select count(*) from customers") == [(100,)]
