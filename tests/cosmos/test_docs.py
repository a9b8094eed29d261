"""The examples in the manual."""

import re

from tests.support import ROOT
from tests.support.dbt_project import write_project
from tests.support.deployment import XL

MANUAL = (ROOT / "docs" / "dbt.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_examples_run(dex, checked_in):
    dex.setenv(AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="300")  # Each group runs `dbt ls`.
    checked_in()
    profiles = dex.folder / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("'small'", "'tpch'"))
    [model] = examples("sql")
    project = write_project(dex.folder, {"models/m.sql": model})
    run = dex.run(
        "\n".join([f"PROJECT, PROFILES_YML = {str(project)!r}, {str(profiles)!r}", *examples("python")])
    )
    assert run["run_state"] == "success"
    ledgers = {name: task["dex_ledger"] for name, task in run["tasks"].items()}
    assert {
        name: (ledger["warehouse"], ledger["budgets"][0]["limit"]) for name, ledger in ledgers.items()
    } == {
        "mapped.m_run": (XL, 2),
        "checked_in.m_run": (XL, 2),
    }
