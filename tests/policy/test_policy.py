import logging

import pytest

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.exceptions import DexRefusal

POLICY = """\
snowflake:
  warehouse: transforming_xs
  databases: [SNOWFLAKE_SAMPLE_DATA.TPCH_SF1, '"Mixed"']
  credit_price_usd: 3.00
budget:
  ceiling: 15m
  run_ceiling: 2 credits
  session_ceiling: 14400
budgets:
  finance: {limit: $400, per: month, dags: ["finance_*"]}
overrides:
  - dags: ["nightly_*"]
    budget: {run_ceiling: 20 credits}
  - dags: nightly_free
    connections: [dev]
    snowflake: {warehouse: DEV}
    budget: {run_ceiling: null}
"""


def test_names_fold_as_in_snowflake(read):
    listed = read(POLICY).policy().snowflake
    assert listed.warehouses == ("TRANSFORMING_XS",)
    assert listed.databases == (("SNOWFLAKE_SAMPLE_DATA", "TPCH_SF1"), ("Mixed",))


@pytest.mark.parametrize(
    ("dag_id", "conn_id", "warehouse", "limits"),
    [
        ("sales", "dev", "TRANSFORMING_XS", ["2 credits", "4 h"]),
        ("finance_close", "x", "TRANSFORMING_XS", ["2 credits", "4 h", "$400.00"]),
        ("nightly_free", "x", "TRANSFORMING_XS", ["20 credits", "4 h"]),
        ("nightly_free", "dev", "DEV", ["4 h"]),
    ],
)
def test_overrides_and_named_budgets(read, dag_id, conn_id, warehouse, limits):
    policy = read(POLICY).policy(dag_id, conn_id)
    assert (policy.snowflake.warehouse, policy.budget.ceiling) == (warehouse, Amount(900))
    assert [str(budget.limit) for budget in shared_budgets(policy, TaskKey(dag_id, "run"), 0)] == limits


@pytest.mark.parametrize(
    "saved",
    [
        POLICY.encode("utf-8-sig"),
        POLICY.encode("utf-16"),
        POLICY.replace("\n", "\r\n"),
        f"---\n{POLICY}\n\n...\n",
    ],
)
def test_the_file_as_people_save_it(read, saved):
    assert read(saved).policy("nightly_a") == read(POLICY).policy("nightly_a")


def test_dexs_own_file_is_valid_and_its_other_keys_are_named_once(read, caplog):
    dexs = "connector: snowflake\nprofile_top_n: 25\nsnowflake: {account: a, warehouse: W}\nbudget: {ceiling: 60.0}"
    with caplog.at_level(logging.INFO, "airflow_dex"):
        assert read(dexs).policy().budget.ceiling == read(dexs).policy().budget.ceiling == Amount(60)
    [message] = caplog.messages
    assert message.endswith("connector, profile_top_n, snowflake.account")


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{new}: &{new} [{','.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("budget: {celing: 5}", "budget.celing: is not a key. Did you mean `ceiling`?"),
        ("Budget: {ceiling: 5}", "Did you mean `budget`?"),
        ("budget:\nceiling: 5", "Indent it under `budget:`"),
        ("budget: {ceiling: lots}", "budget.ceiling: 'lots' is not an amount. Write"),
        ("budgets: {f: {limit: $1,000, per: month}}", "no thousands separator"),
        ("snowflake: {credit_price_usd: $3}", "credit_price_usd: must be a plain number"),
        ("budget:\n  ceiling:1m", "a space after each colon"),
        ("budget:\n  ceiling: 1,000", "no thousands separator"),
        ("budget:\n  ceiling: 1:30", "is not an amount"),
        ("budget: {ceiling: $5}", "budget.ceiling: $5.00 is in dollars, but no price is set"),
        ("budget: {mode: off}", "budget.mode: Input should be 'enforce' or 'observe'"),
        ("budget: {ceiling: 5}\nbudget: {ceiling: 500}", "`budget` is given twice, at lines 1 and 2"),
        ("budget:\n\tceiling: 5", "line 2 is indented with a tab"),
        ("budget: 5", "budget: must hold keys"),
        ("budgets: {a: {limit: 5}}", "budgets.a.per: is required"),
        ("budgets: {a: {limit: 5, per: day, dags: 'x_*, y_*'}}", "as a list"),
        ("budgets: {a: {limit: 5, per: day, dags: [\u201cx_*\u201d]}}", "can match no id"),
        ("snowflake: {warehouse: my-wh}", "snowflake.warehouse:"),
        ("snowflake: {allow_outside_spend: [everything]}", "is not one of: "),
        ("overrides: [{budget: {ceiling: 5}}]", "overrides[0]: An override needs one of `dags`, `tasks`,"),
        ("overrides: [{dags: a, budget: {cieling: 5}}]", "overrides[0].budget.cieling"),
        ("overrides: {dags: a}", "must be a list"),
        ("- a", "must be keys with values"),
        (b"budget: {ceiling: 5} # caf\xe9", "Save it as UTF-8"),
        pytest.param(BOMB, "Simplify it", id="aliases"),
        pytest.param("a: " + "[" * 5000 + "]" * 5000, "levels", id="nesting"),
        pytest.param("#" * 300_000, "larger than", id="size"),
    ],
)
def test_an_error_names_the_key_and_the_fix(read, content, words):
    with pytest.raises(DexRefusal) as refused:
        read(content)
    assert refused.value.code == "policy_invalid"
    assert words in refused.value.message


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("  ceiling:10m", "line 3 has no space after a colon"),
        ("  ceiling:10m\n  run_ceiling: 1h", "line 3 has no space after a colon"),
        (
            "  ceiling:10m  # each task\n\n  run_ceiling:1h\n  mode: observe",
            "line 3 has no space after a colon",
        ),
        ("  mode: observe\n  ceiling:10m\n\n  run_ceiling: 1h", "line 4 has no space after a colon"),
        ("  mode: observe\n  ceiling:10m", "line 4 has no space after a colon"),
        ("  {mode: observe, ceiling:10m}", "line 3 has no space after a colon"),
        ("overrides:\n  - dags:sales\n    budget: {ceiling: 1h}", "line 4 has no space after a colon"),
        ("overrides:\n  -dags: sales\n   budget: {ceiling: 1h}", "line 4 has no space after its dash"),
        ("  ceiling 10m\n  mode: observe", "line 3 has no colon"),
        ("  ceiling = 10m", "line 3 has no colon"),
        ("  ceiling\uff1a10m\n  mode: observe", "line 3 has no colon"),
        ("snowflake\n  warehouse: W", "line 3 has no colon"),
        ("  ceiling:\u00a010m\n  mode: observe", "line 3 has a non-breaking"),
        ("\u00a0\u00a0ceiling: 10m", "line 3 has a non-breaking"),
        ("  ceiling:\t10m", "line 3 has a tab"),
        ("  ceiling: 10m\n    mode: observe", "line 4 does not line up"),
        ("    ceiling: 10m\n  mode: observe", "line 4 does not line up"),
        ("  ceiling: 10m mode: observe", "line 3, column 20 is not YAML. Put the whole value in quotes"),
        ("  ceiling: '10m\n  mode: observe", "quote that opens at line 3 is not closed"),
        ("teams:\n  a: [x, y\n  b: [z]", "`[` that opens at line 4 is not closed"),
        ("teams: {a: [${DAG}]}", "line 3, column 14 is not YAML. Within brackets"),
        ("  mode: observe\nOur limits!\nteams: {}", "line 4 is no `key: value`"),
        ("```", "line 3 is a Markdown code fence"),
        ("---\nteams: {}", "line 3 starts a second YAML document"),
        (
            "  set_aside: [{tags: a, amont: 5%}]",
            "budget.set_aside[0].amont: is not a key. Did you mean `amount`?",
        ),
        ("  5: 1", "budget.5"),
    ],
)
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_a_typo_is_reported_on_its_own_line_with_its_fix(read, lines, words, encoding, ending):
    with pytest.raises(DexRefusal) as refused:
        read(f"# Ours.\nbudget:\n{lines}\n".replace("\n", ending).encode(encoding))
    assert words in refused.value.message
    assert "UTF-8" not in refused.value.message


def test_a_colon_in_a_tag_is_no_typo(read):
    assert read("teams:\n  a:\n    tags:\n      - mode:fast").policy().teams["a"].tags == ("mode:fast",)


SECRET = "xoxb-9911-Tok3n"
ALERT = "alerts:\n  notify:\n    - notifier: a.B\n      arguments:\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{ALERT}        token: {SECRET}: x\n", "line 5"),
        (f'{ALERT}        token: "{SECRET}\n', "quote that opens at line 5"),
        (
            f"{ALERT}        token: {SECRET}\n        token: {SECRET}2\n",
            "`token` is given twice, at lines 5 and 6",
        ),
        (f"{ALERT}        token: *{SECRET}\n", "line 5, column 16 starts with `*`"),
        (f"{ALERT}        token: !{SECRET} a\n", "line 5 starts with `!`"),
        (f"{ALERT}        token: !!int {SECRET}\n", "line 5 is no valid !!int"),
        (f"{ALERT}        token: !!bool {SECRET}\n", "line 5 is no valid !!bool"),
        (f"{ALERT}        token: !!timestamp {SECRET}\n", "line 5"),
        (f"{ALERT}\ttoken: {SECRET}\n", "line 5"),
        (f"{ALERT}        token: {SECRET}\x07\n", "cannot be read"),
        (f"alerts:\n  notify:\n    - {{notifier: a.B, token:{SECRET}}}\n", "token:..."),
        (f"alerts:\n  notify:\n    - notifier: https://hooks.example/{SECRET}\n", "import path"),
    ],
)
def test_an_error_never_quotes_a_secret(read, tmp_path, text, words):
    with pytest.raises(DexRefusal) as refused:
        read(text)
    assert words in refused.value.message
    assert "9911" not in refused.value.message.replace(str(tmp_path), "")
