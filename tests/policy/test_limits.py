"""Blank limits, and files that stand for far more than their size."""

import os

import pytest

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.policy import file
from airflow_dex.core.policy.mode import says_observe
from airflow_dex.exceptions import DexRefusal
from airflow_dex.ui import policy_page

LIMITS = [
    *(("budget", key) for key in ("ceiling", "run_ceiling", "session_ceiling")),
    ("budgets", "finance"),
    ("approvals", "limit"),
    ("snowflake", "databases"),
    ("snowflake", "max_full_profile_bytes"),
]
LIMITED = """\
snowflake: {databases: a, max_full_profile_bytes: 9}
budget: {ceiling: 9, run_ceiling: 9, session_ceiling: 9}
budgets: {finance: {limit: 9, per: day}}
approvals: {limit: 9}
"""


@pytest.mark.parametrize("nothing", ["", "# 4h", "null", "~"])
@pytest.mark.parametrize(("section", "key"), LIMITS)
def test_a_limit_needs_a_value(read, section, key, nothing):
    with pytest.raises(DexRefusal, match=rf"policy_invalid.* {section}\.{key}: has no value.*delete the key"):
        read(f"{section}:\n  {key}: {nothing}\n")


@pytest.mark.parametrize(("section", "key"), LIMITS)
def test_an_override_removes_a_limit_with_null_and_not_with_a_blank(read, section, key):
    text = f"{LIMITED}overrides:\n  - dags: a\n    {section}:\n      {key}: "
    for dag_id, is_limited in (("a", False), ("b", True)):
        assert bool(dict(getattr(read(text + "null").policy(dag_id), section))[key]) == is_limited
    with pytest.raises(DexRefusal, match=rf"overrides\[0\]\.{section}\.{key}: has no value.*write `null`"):
        read(text)


def test_a_blank_that_is_merged_in_counts_unless_it_is_replaced(read):
    text = "overrides: [{dags: a, budget: {<<: {ceiling: }, %s}}]"
    assert read(text % "ceiling: 5").policy("a").budget.ceiling == Amount(5)
    with pytest.raises(DexRefusal, match="has no value"):
        read(text % "run_ceiling: 5")


def chain(merge, length):
    links = (f"a{n + 1}: &a{n + 1} {{<<: {merge.replace('*', f'*a{n}')}}}\n" for n in range(length))
    return "a0: &a0 {x: 1}\n" + "".join(links)


def aliased(value, times):
    return f"teams: {{a: &a '{value}', b: [{','.join(['*a'] * times)}]}}"


TOO_LARGE = "Simplify it"
HUGE = {
    "merges that double": (chain("[*, *]", 40), TOO_LARGE),
    "merges in a long chain": (chain("*", 400), TOO_LARGE),
    "a merge of itself": ("a: &a {<<: *a}", TOO_LARGE),
    "a list of itself": ("a: &a [*a]", TOO_LARGE),
    "aliases in keys": ("? &a0 [x]\n: 1\n" + "".join(f"? &a{n + 1} [*a{n}, *a{n}]\n: 1\n" for n in range(18)), TOO_LARGE),
    "aliases in pairs": ("a: !!pairs [x: &a0 [x]" + "".join(f", x: &a{n + 1} [*a{n}, *a{n}]" for n in range(18)) + "]", TOO_LARGE),
    "aliases of a text": (aliased("x" * 10_000, 200), TOO_LARGE),
    "aliases of variables": (aliased("${HOME}" * 2_000, 200), TOO_LARGE),
    "aliases of an override": (
        f"snowflake: {{databases: [&d a{', *d' * 999}]}}\noverrides: [&o {{dags: a, snowflake: {{}}}}{', *o' * 999}]",
        "laid over more than 500,000 values",
    ),
    "a decimal key": (f"? {'9' * 5000}\n: 1", "line 2 has over 100 digits"),
    "a hexadecimal key": (f"? 0x{'f' * 5000}\n: 1", "line 2 has over 100 digits"),
    "a hexadecimal value": (f"teams: {{a: 0x{'f' * 5000}}}", "line 2 has over 100 digits"),
    "a quoted amount": (f"approvals: {{limit: '{'9' * 305}h'}}", "is not an amount"),
    "a timeout": ("approvals: {timeout: 99999999999999}", "over 100 years"),
    "a price": ("snowflake: {credit_price_usd: 1.0e+308}", "less than or equal to 1000000"),
    "a surrogate": ('teams: {"\\ud800": a}', "line 2 has an escape"),
}  # fmt: skip


@pytest.mark.parametrize(("text", "words"), HUGE.values(), ids=HUGE)
def test_a_file_past_a_limit_is_refused_wherever_it_is_read(read, tmp_path, text, words):
    text = f"budget: {{mode: observe}}\n{text}"
    for reader in (read, lambda text: policy_page.replayed(None, None, text, 0)):
        with pytest.raises(DexRefusal, match=f"policy_invalid.*{words}") as refused:
            reader(text)
        assert len(refused.value.message) < 500
    assert says_observe((tmp_path / "dex.yml").read_bytes(), "d", "c")


@pytest.mark.parametrize(
    ("value", "words"),
    [("x" * 20_000, TOO_LARGE), (os.fsdecode(b"caf\xe9"), "LONG, at line 1, is not UTF-8")],
    ids=["long", "bytes"],
)
def test_a_variables_value_is_checked_too(read, monkeypatch, value, words):
    monkeypatch.setenv("LONG", value)
    with pytest.raises(DexRefusal, match=words):
        read(f"teams: {{a: '{'${LONG}' * 100}'}}")


def test_merge_keys_and_aliases_work_within_the_limits(read):
    links = (f"- {{dags: d{n + 1}, budget: &b{n + 1} {{<<: [*b{n}], ceiling: {n}}}}}\n" for n in range(30))
    policy = read("budget: &b0 {run_ceiling: 7}\noverrides:\n" + "".join(links)).policy("d30")
    assert (policy.budget.ceiling, policy.budget.run_ceiling) == (Amount(29), Amount(7))


def test_an_override_does_not_validate_the_sections_that_it_leaves_alone(read):
    written = read(f"{LIMITED}overrides: [{{dags: a, budget: {{ceiling: 5}}}}]")
    assert written.policy("a").snowflake is written.policy("b").snowflake


def test_the_limits_are_every_amount_that_a_policy_can_have(read):
    keys = {".".join(key.split(".")[:2]) for key in read(LIMITED).policy().limits()}
    listed = {f"{section}.{key}" for section, names in file.LIMITS.items() for key in names or ["finance"]}
    assert keys <= listed == {".".join(each) for each in LIMITS}
