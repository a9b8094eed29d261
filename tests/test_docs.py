"""The manual's examples run, its links lead somewhere, and its tables are complete."""

import re
import shlex
import subprocess
import sys
import typing

import pytest

from airflow_dex.cli.main import parser
from airflow_dex.exceptions import Code
from airflow_dex.tools.demo import home
from docgen.__main__ import generated
from tests.support import ROOT
from tests.support.deployment import TPCH
from tests.support.manual import PAGES, examples, text


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_every_refusal_code_is_explained():
    assert set(
        re.findall(
            r"`(\w+)`",
            " ".join(re.findall(r"^\| (`.*?) \|", text("docs/reference/refusals.md"), re.MULTILINE)),
        )
    ) == set(typing.get_args(Code))


def test_the_generated_files_match_the_code():
    """If they do not, run `python -m docgen`."""
    assert [name for name, expected in generated().items() if text(name) != expected] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "\nairflow-dex " in "\n".join(["", *examples(page, "sh")])]
)
def test_the_commands_parse(page):
    for line in re.findall(r"^airflow-dex (.*)", "".join(examples(page, "sh")), re.MULTILINE):
        parser().parse_args(shlex.split(line.partition(">")[0], comments=True))


@pytest.mark.parametrize(
    "source",
    examples("docs/how-to/sql-tasks.md", "python") + examples("docs/how-to/other-clients.md", "python"),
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
    dex.admin("create table log (line varchar)", *examples("docs/how-to/connect.md", "sql")[0].splitlines())
    run = dex.run_file(examples("README.md", "python")[0].replace("dbt/tpch", str(project)), "sales")
    assert {task["dex_ledger"]["status"] for task in run["tasks"].values()} == {"success"}
    assert len(run["tasks"]) == 2


def test_the_sandboxs_example_runs(tmp_path):
    [example] = examples("docs/reference/sandbox.md", "python")
    done = subprocess.run(
        [sys.executable, "-c", example],
        env=home.environment(tmp_path),
        capture_output=True,
        text=True,
        check=True,
    )
    assert int(done.stdout.split()[-1]) == pytest.approx(62, abs=2)
