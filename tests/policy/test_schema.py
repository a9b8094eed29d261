"""The JSON Schema of the policy file agrees with the loader."""

import json
import zipfile
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from airflow_dex.cli.main import parser
from airflow_dex.core.policy import file, loading
from airflow_dex.exceptions import DexRefusal
from tests.support import ROOT
from tests.support.manual import PAGES, examples

TEXT = (ROOT / "airflow_dex" / "dex.schema.json").read_text()
VALIDATOR = Draft7Validator(json.loads(TEXT))

PUBLISHED = [
    *(policy for page in PAGES for policy in examples(page, "yaml")),
    *(path.read_text() for path in sorted((ROOT / "dags").glob("*.yml"))),
]
RIGHT = [
    "",
    "snowflake:\nbudget:\nbudgets:\nalerts:\noverrides:",
    "budget: {ceiling: 900, run_ceiling: '.5 Credits', session_ceiling: 1.5H, max_wait: 90 s, timezone: null}",
    "{snowflake: {credit_price_usd: '3.5'}, budget: {ceiling: $5, run_ceiling: 5 usd, session_ceiling: 5$}}",
    "snowflake: {other_warehouses: ETL_*, databases: A.B, allow_outside_spend: pipes, reuse_max_age: 2 days}",
    "snowflake: {suspend_when_done: yes, rates: {gen2: 1.25}, max_full_profile_bytes: 1000000}",
    "budget: {mode: '${UNSET:-observe}', ceiling: '${UNSET:-15}m'}",
    "snowflake: {suspend_when_done: '${UNSET:-true}', credit_price_usd: '${UNSET:-3}'}",
    "alerts: {at: ['${UNSET:-80}'], notify: [{notifier: a.B, arguments: {any: [thing]}}]}",
    "{teams: {a: 2024}, approvals: {approvers: 7}}",
    "{budgets: {a: {limit: 1h, per: day}}, overrides: [{tags: x, budgets: {a: {limit: 2h}}}]}",
    "{budgets: {a: {limit: 1h, per: day}}, overrides: [{dags: [x], tags: null, budgets: {a: null}}]}",
    "{connector: snowflake, snowflake: {account: a}, budget: {session_ceiling_declined: true}}",
]
WRONG = [
    "budgte: {ceiling: 15m}",
    "budget: {celing: 15m}",
    "budget: {celing: null}",
    "snowflake: {ceiling: 15m}",
    "source: elsewhere",
    "budgets: {a: {limit: 1h, per: day, dag: x}}",
    "alerts: {notify: [{notifier: a.B, argument: {}}]}",
    "overrides: [{dags: x, budget: {celing: 15m}}]",
    "overrides: [{dags: x, task: y}]",
    "overrides: [{dags: x, connector: snowflake}]",
    "overrides: [{budget: {ceiling: 15m}}]",
    "overrides: [{dags: null, budget: {ceiling: 15m}}]",
    "overrides: [{dags: []}]",
    "overrides: [{dags: x, alerts: {notify: [{arguments: {}}]}}]",
    "overrides: {dags: x}",
    "budget: {ceiling: 15 parsecs}",
    "budget: {ceiling: -1}",
    "budget: {session_ceiling: }",
    "budgets: {gone: null}",
    "snowflake: {databases: null}",
    "snowflake: {credit_price_usd: 1.0e+308}",
    "budget: {ceiling: true}",
    "budget: {max_wait: 2 credits}",
    "budget: {mode: observ}",
    "budgets: {a: {limit: 1h}}",
    "budgets: {a: {limit: null, per: day}}",
    "snowflake: {allow_outside_spend: [pipe]}",
    "snowflake: {rates: {gen3: 1}}",
    "snowflake: {credit_price_usd: 0}",
    "snowflake: {reuse_max_age: 7}",
    "snowflake: {reuse_max_age: '7'}",
    "snowflake: {suspend_when_done: maybe}",
    "alerts: {at: [101]}",
    "alerts: {at: 80}",
]


def verdicts(policy):
    """Whether the loader accepts it, and whether the schema does."""
    by_schema = VALIDATOR.is_valid(loading.load(policy.encode()) or None)
    try:
        file.parse(policy.encode(), Path("dex.yml"))
    except DexRefusal:
        return False, by_schema
    return True, by_schema


@pytest.mark.parametrize("policy", PUBLISHED + RIGHT)
def test_both_accept(policy):
    assert verdicts(policy) == (True, True)


@pytest.mark.parametrize("policy", WRONG)
def test_both_reject(policy):
    assert verdicts(policy) == (False, False)


def test_the_command_prints_a_valid_schema(capsys):
    args = parser().parse_args(["schema"])
    assert args.command.run(args) == 0
    Draft7Validator.check_schema(json.loads(capsys.readouterr().out))


def test_the_wheel_has_it(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("airflow_dex/dex.schema.json").decode() == TEXT
