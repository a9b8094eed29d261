"""Installed outside the checkout: from a wheel, and from a git URL."""

import json
import os

import pytest

from tests.support import ROOT, virtualenvs
from tests.support.manual import examples, missing_from
from tests.support.virtualenvs import output

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_install(request, tmp_path, tmp_path_factory, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    url = f"git+{ROOT.as_uri()}" if source == "git" else request.getfixturevalue("wheel").as_uri()
    venv = virtualenvs.build(tmp_path_factory, f"{source}-venv", f"airflow-dex[demo] @ {url}")
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    if source == "git":
        table = output(venv / "bin" / "airflow-dex", "demo", cwd=tmp_path, env=env)
        assert all(
            words in table
            for words in ("ended in success", "revenue_by_region", "000630", "stayed suspended")
        )
        assert missing_from(table, examples("README.md", "text")[0]) == []
        return
    demo = json.loads(output(venv / "bin" / "airflow-dex", "demo", "--json", cwd=tmp_path, env=env))
    assert demo["run_state"] == "success"
    assert demo["ledger_seconds"] == pytest.approx(demo["metered_seconds"], rel=0.01, abs=2)
    assert min(demo["metered_seconds"].values()) >= 60
    assert sum(task["billed_seconds"] for task in demo["tasks"]) == pytest.approx(
        sum(demo["ledger_seconds"].values()), abs=1
    )
    assert (demo["runaway"]["code"], demo["refused"]["billed_seconds"]) == ("killed_at_budget", 0)
