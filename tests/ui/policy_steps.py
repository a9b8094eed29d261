"""Steps for the test in a real Airflow: a stock User's tabs, the policy's editor, and the runs of `airflow-dex ui`.

The page must be logged in as `user`, and the ledger must have the sample history and a run of `sales_hourly`.
"""

import pytest
from playwright.sync_api import expect

from airflow_dex.tools.demo.server import start_runs
from tests.support.deployment import XL, XS


def a_stock_user_has_the_tabs(page, airflow):
    anybody, viewer, admin = (airflow.client(user) for user in (None, "viewer", "admin"))
    [ours] = viewer.get("/api/v2/plugins").json()["plugins"]
    every = {each["name"]: each for each in admin.get("/api/v2/plugins").json()["plugins"]}
    assert len(every) > 1
    assert {key: value for key, value in ours.items() if value} == {
        "name": "dex",
        "external_views": every["dex"]["external_views"],
    }
    assert viewer.get("/api/v2/plugins/importErrors").status_code == 403
    assert anybody.get("/api/v2/plugins").status_code == 401
    assert anybody.get("/api/v2/plugins", headers={"Authorization": "Bearer mistyped"}).status_code == 403

    page.goto(f"{airflow.url}/dags/sales_hourly")
    expect(page.get_by_role("link", name="Spend", exact=True)).to_be_visible()
    # Airflow puts the tabs that do not fit under More.
    page.get_by_role("button", name="More", exact=True).click()
    page.get_by_role("menuitem", name="Snowflake spend").click()
    expect(page.frame_locator("iframe").locator("nav")).to_contain_text("sales_hourly")


def trying_a_policy(page, airflow):
    frame = page.frame_locator("iframe")
    text, result = frame.get_by_label("Policy"), frame.locator("#result")

    def press(button, policy):
        text.fill(policy)
        frame.get_by_role("button", name=button).click()

    page.goto(f"{airflow.url}/plugin/dex#dex=./policy")
    expect(frame.locator(".gutter")).to_contain_text("1\n2\n3")
    in_force = text.input_value()
    assert f"  warehouse: {XS}\n" in in_force
    press("Replay", in_force)
    expect(result).to_contain_text("It changes no key of the policy in force")

    press("Write a policy", in_force)
    written = result.locator("pre").inner_text()
    assert f"  warehouse: {XS}\n" in written
    press("Replay", written)
    expect(result).to_contain_text("stopped none")

    press("Replay", "budget:\n  ceiling:10m\n  run_ceiling: 1h\n")
    expect(frame.locator("output")).to_contain_text("line 2 has no space after a colon")
    expect(frame.locator(".gutter mark")).to_have_text("2")

    moved = in_force.replace(f"warehouse: {XS}", f"warehouse: {XL}") + "# </textarea><img src=x>\n"
    moved = moved.replace("overrides:\n", "overrides:\n  - {tags: <img src=x>, budget: {ceiling: 1h}}\n")
    press("Replay", moved)
    expect(result).to_contain_text(f"moves tasks from {XS} to {XL}, which costs 16 times as much")
    expect(result).to_contain_text("overrides[0] (tags: <img src=x>) matches no task")
    expect(result.locator("#changes li")).to_have_text(
        [
            f"snowflake.warehouse: {XS} -> {XL}",
            'overrides[0].tags: (unset) -> ["<img src=x>"]',
            "overrides[0].budget.ceiling: (unset) -> 1h",
        ]
    )

    frame.get_by_role("link", name="All DAGs").click()
    expect(frame.locator("nav")).to_have_text("All DAGs")
    for way_back in (page.go_back, page.reload):
        way_back()
        expect(text).to_have_value(moved)
    frame.get_by_role("button", name="Discard my edits").click()
    expect(text).to_have_value(in_force)
    assert page.evaluate("Object.keys(sessionStorage).filter(key => key.startsWith('dex-policy'))") == []


def the_ui_command_says_which_dag_is_not_imported(airflow):
    api, said = airflow.client("admin"), []
    with pytest.raises(SystemExit, match="Airflow has not imported the DAG absent within 0 s"):
        start_runs(api, ["sales_hourly", "absent"], 0, said.append, lambda: None)
    assert said == ["Waiting for Airflow to import the DAG absent ..."]
    assert api.get("/api/v2/dags/sales_hourly/dagRuns").json()["total_entries"] == 1
