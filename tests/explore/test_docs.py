import re
import shlex

import yaml

from airflow_dex.tools.explore.changes import KINDS
from tests.explore.support import TPCH
from tests.support import ROOT

MANUAL = (ROOT / "docs" / "how-to" / "explore.md").read_text()
REFERENCE = (ROOT / "docs" / "reference" / "data-checks.md").read_text()


def example(language):
    return re.search(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)[1]


def test_the_examples_run(cli, dex):
    cli.policy(databases=[TPCH])
    for line in example("sh").splitlines():
        ran = cli(*shlex.split(line)[1:])
        assert (ran.status, bool(ran.out)) == (0, True), ran
    tasks = dex.run(example("python"))["tasks"]
    assert tasks["check"]["return_value"]["passed"]
    # The terminal and the worker share their profiles.
    assert [table["reused"] for table in tasks["profile"]["return_value"]["tables"]] == [True, True]


def test_the_example_of_exact_ranges(cli):
    cli.policy(databases=[TPCH], **yaml.safe_load(example("yaml"))["snowflake"])
    columns = cli.paid("profile", "orders")["tables"][0]["columns"]
    assert [c["name"] for c in columns if c["range"] == "exact"] == ["O_ORDERKEY", "O_CUSTKEY", "O_ORDERDATE"]


def test_every_kind_of_drift_is_described():
    assert [kind for kind in KINDS if f"`{kind}`" not in REFERENCE] == []
