"""The page on which a policy is tried, without a server around it."""

import time

from airflow_dex.core.billing.selection import matches
from airflow_dex.core.policy import file, versions
from airflow_dex.core.policy.in_force import InForce, Source
from airflow_dex.integration.task import settings
from airflow_dex.tools.demo import history, home
from airflow_dex.ui import html, policy_page

POLICY = b"""
# The old token was secret-1.
snowflake: {warehouse: "${UNSET_WAREHOUSE:-XS}"}
budget: {ceiling: 15m, run_ceiling: 1h}
alerts: {notify: [{notifier: a.B, arguments: {token: secret-2}}]}
overrides:
  - tags: ["*_fin", "$${X}", "</textarea>"]
    budget: {run_ceiling: null}
    alerts: {notify: [{notifier: a.C, arguments: {token: secret-3}}]}
"""
IN_FORCE = InForce(
    {"main": Source("dex.yml", POLICY), "science": Source("own.yml", b"budget: {ceiling: 7m}")}
)


def written(text, in_force=IN_FORCE):
    return html.render(
        "init.html", policy_page.written(settings.ledger().database, in_force, text, time.time())
    )


def test_the_editor_starts_from_the_deployments_keys_and_shows_no_secret():
    editor = policy_page.editor(IN_FORCE)
    shown = html.render("policy.html", {**editor, "user": "1"})
    assert ("secret-" in shown, shown.count("</textarea>"), "own in a replay: science" in shown) == (
        False,
        1,
        True,
    )
    assert editor["text"].startswith("snowflake:\n  warehouse: XS\nbudget:\n  ceiling: 15m\n")
    assert file.parse(editor["text"].encode(), "again").keys() == IN_FORCE.main.read().keys()
    assert policy_page.editor(versions.decoded(versions.for_ledger(IN_FORCE))) == editor


def test_with_no_good_policy_the_editor_is_empty():
    broken = InForce({"": Source("dex.yml", broken=b"budget: {celing: 1}")})
    assert [policy_page.editor(each)["text"] for each in (broken, InForce())] == ["", ""]


def test_an_empty_ledger_keeps_the_pasted_policy(dex):
    kept = written("budget: {ceiling: 10m}")
    assert ("Keep your policy as it is" in kept, "observe" in kept, "secret-" in kept) == (True, False, False)
    assert "warehouse: XS\nbudget:" in written("")
    assert "only observes" in written("", InForce())


def test_a_written_policy_says_that_it_lacks_the_notifiers_arguments(dex):
    history.run(settings.ledger(), [history.Task(time.time() - 999, 10)])
    shown = written(policy_page.editor(IN_FORCE)["text"])
    assert ("Keep those that your file has" in shown, "secret-" in shown) == (True, False)


def test_each_example_and_sample_dag_has_a_team():
    folder = home.examples() / "dags"
    teams = file.read(folder / "dex.yml").policy().teams.values()
    dag_ids = {
        *(path.stem for path in folder.glob("*.py")),
        "sample_finance",
        "sample_sales",
        "sample_checks",
    }
    assert {dag_id for dag_id in dag_ids for team in teams if matches(dag_id, team.dags)} == dag_ids
