"""The manual's examples run, its links lead somewhere, and its tables are complete."""

import re
import typing

import pytest

from airflow_dex.core.policy import file, model
from airflow_dex.core.snowflake.assumptions import as_markdown
from airflow_dex.exceptions import Code
from airflow_dex.provider import get_provider_info
from tests.support import ROOT
from tests.support.deployment import TPCH

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(page):
    return (ROOT / page).read_text()


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_refusal_code_is_explained():
    assert set(
        re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", text("docs/refusals.md"), re.MULTILINE)))
    ) == set(typing.get_args(Code))


def test_every_setting_is_explained():
    keys = {
        *model.SnowflakeSection.model_fields,
        *model.BudgetSection.model_fields,
        *model.Policy.model_fields,
    }
    keys |= set(get_provider_info()["config"]["dex"]["options"])
    assert keys - set(re.findall(r"`(\w+)\.?`", text("docs/configuration.md"))) == {
        "source",
        "origins",
        "labels",
    }


@pytest.mark.parametrize(
    "policy",
    [
        each
        for page in ("README.md", "docs/configuration.md", "docs/reuse.md")
        for each in examples(page, "yaml")
    ],
)
def test_policies_are_valid(tmp_path, policy):
    (tmp_path / "dex.yml").write_text(policy)
    assert file.read(tmp_path / "dex.yml").policy().snowflake.warehouse == "TRANSFORMING_XS"


@pytest.mark.parametrize(
    "source", examples("docs/tasks.md", "python") + examples("docs/other-clients.md", "python")
)
def test_the_authors_examples_run(dex, source):
    run = dex.run_file(source, re.search(r'DAG\("(\w+)"', source)[1])
    assert run["run_state"] == "success"
    assert dex.billed() >= 60
    dex.assert_ledger_equals_meter()


def test_the_readmes_example_runs(dex):
    """On a project of one model; the demo's test builds dbt/tpch itself."""
    from tests.support.dbt_project import write_project

    project = write_project(dex.folder, {"models/m.sql": f"select * from {TPCH}.region"})
    dex.policy_file.write_text(examples("README.md", "yaml")[0])
    dex.admin("create table log (line varchar)", *examples("README.md", "sql")[0].splitlines())
    run = dex.run_file(examples("README.md", "python")[0].replace("dbt/tpch", str(project)), "sales")
    assert {task["dex_ledger"]["status"] for task in run["tasks"].values()} == {"success"}
    assert len(run["tasks"]) == 2


def test_the_list_of_assumptions_is_the_one_in_the_code():
    assert text("docs/assumptions.md").endswith(as_markdown() + "\n")
