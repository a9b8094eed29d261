"""The examples in the manual."""

import re

import pytest

from tests.support import ROOT
from tests.support.dbt_project import write_project
from tests.support.deployment import XL

MANUAL = (ROOT / "docs" / "how-to" / "dbt.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_examples_run(dex, checked_in):
    checked_in()
    profiles = dex.folder / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("'small'", "'tpch'"))
    [model] = examples("sql")
    project = write_project(dex.folder, {"models/m.sql": model})
    run = dex.run(
        "\n".join([f"PROJECT, PROFILES_YML = {str(project)!r}, {str(profiles)!r}", *examples("python")])
    )
    assert run["run_state"] == "success"
    assert set(run["tasks"]) == {"mapped.m_run", "checked_in.m_run"}
    builds = [(s.warehouse, s.timeout) for s in dex.sent("table analytics.public.m")]
    assert builds == [(XL, pytest.approx(2 / 16 * 3600, abs=10))] * 2
