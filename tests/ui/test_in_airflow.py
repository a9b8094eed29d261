"""The pages in headless Chromium, and approvals, against a real Airflow.

One test, so that one Airflow serves all its parts. DEX_SCREENSHOTS names a folder for pictures of the pages.
"""

import os
import re
import shutil
import time
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.integration.task import settings
from airflow_dex.tools.demo import history
from tests.support.dbt_project import IMPORTS, dbt_dag, model, write_project
from tests.support.deployment import XL, XS, dag_source
from tests.support.programs import lacking, until
from tests.ui import figures_steps, policy_steps
from tests.ui.airflow_with_users import PASSWORD, PREFIX, AirflowWithUsers

OFF_THE_NETWORK = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
MARKUP = "<img src=x onerror=alert(1)></script>"
TAB = "Snowflake spend"
WIDE, NARROW, PATIENCE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}, 45_000

FINANCE = f"""
from airflow.sdk import TaskGroup
with TaskGroup("books"):
    load = Sql(task_id="load_invoices", sql="select system$wait(3)", hook_params={{"warehouse": "{XL}"}})
    merge = Sql(task_id="merge_ledger", sql="select system$wait(2)")
close = Sql(task_id="close_books", sql="select system$wait(1)", hook_params={{"warehouse": "REPORTING_XL"}})
load >> merge >> close >> DexRunReportOperator(task_id="report")
"""
STUCK = """
Sql(task_id="slow", sql="select system$wait(1.5)", budget=1)
Sql(task_id="optional", sql="select system$wait(0.1)", on_refusal="skip") >> task(lambda: None, task_id="after")()
Sql.partial(task_id="each").expand(sql=["select system$wait(0.1)"] * 2)
"""
CHAIN = f"""
first = Sql(task_id="a", sql="select system$wait(0.1)")
first >> Sql(task_id="b", sql="select system$wait(0.1)", hook_params={{"warehouse": "{XL}"}})
"""
WATCHED = {
    "models/slow.sql": model("select system$wait(1.5) as a", meta={"dex": {"budget": 1}}),
    "models/child.sql": model("select * from {{ ref('slow') }}"),
}
POKING = {"poke_interval": 1, "deferrable": False}
ASKING = """{imports}
from cosmos.operators.local import DbtRunLocalOperator
Sql(task_id="sql", sql="select system$wait(0.1)", on_refusal="ask", budget="{{{{ dag_run.conf.budget }}}}")
Sql(task_id="daily", sql="select system$wait(0.1)", on_refusal="ask", budget=30)
for name in ("one", "two"):
    Sql(task_id=name, sql="select system$wait(0.1)", on_refusal="ask", budget=100)
DbtRunLocalOperator(task_id="dbt", project_dir={project!r}, emit_datasets=False, install_deps=False,
    profile_config=ProfileConfig("small", "prod", profile_mapping=DexSnowflakeProfileMapping(on_refusal="ask")))

@task
def hook():
    return DexSnowflakeHook(on_refusal="ask", budget=0).get_first("select 7, system$wait(0.1)")[0]

hook()
"""


@pytest.mark.timeout(900)
def test_from_a_refusal_to_a_run_that_passes(dex, postgres):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or lacking("Chromium")
    dex.use_ledger(postgres.new_database())
    dex.admin(
        "create warehouse reporting_xl warehouse_size = xlarge generation = '1' auto_suspend = 60 initially_suspended = true"
        " enable_query_acceleration = false"
    )
    dex.policy(
        snowflake={
            "default_access": "write",
            "credit_price_usd": 3,
            "other_warehouses": [XL, "REPORTING_XL"],
            "dev_database": "ANALYTICS",
            "dev_schema": "PUBLIC",
        },
        budget={"run_ceiling": "0.5 credits", "session_ceiling": "4h"},
        budgets={
            "finance": {
                "limit": "$150",
                "per": "month",
                "dags": ["finance_*"],
                "set_aside": [{"tags": "critical", "amount": "20%"}],
            }
        },
        teams={"money": "finance_*"},
        overrides=[
            {"dags": "asking", "budget": {"run_ceiling": 0}, "approvals": {"limit": "5m"}},
            {
                "dags": "asking",
                "tasks": "daily",
                "budget": {"run_ceiling": None},
                "budgets": {"all": {"limit": 0, "per": "day", "dags": ["asking", "idle"]}},
                "approvals": {"limit": "1h"},
            },
            {"dags": "asking", "tasks": "hook", "approvals": {"approvers": ["user"]}},
            {"dags": "stuck", "budget": {"run_ceiling": 0}},
            {
                "dags": "chain",
                "budget": {"run_ceiling": "9 credits"},
                "budgets": {"chain": {"limit": "0 credits", "per": "day", "dags": ["chain"]}},
            },
        ],
    )
    history.add_sample(settings.ledger(), time.time())
    project = write_project(
        dex.folder / "asking", {"models/m.sql": "{{ config(materialized='table') }} select 1 as a"}
    )
    bodies = {
        "finance_close": FINANCE,
        "sales_hourly": 'Sql(task_id="refresh", sql="select system$wait(0.1)")',
        "stuck": STUCK,
        "chain": CHAIN,
        "watched": dbt_dag(dex, WATCHED, "ExecutionMode.WATCHER", operator_args=POKING, manifest=True),
        "idle": "task(lambda: None, task_id='t')()",
        "asking": ASKING.format(imports=IMPORTS, project=str(project)),
    }
    dags = {f"{name}.py": dag_source(name, body) for name, body in bodies.items()}
    with (
        AirflowWithUsers(dex.folder, postgres.new_database(), dags, dex.env) as airflow,
        sync_playwright() as playwright,
    ):
        run, sales, stuck = map(airflow.trigger, ("finance_close", "sales_hourly", "stuck"))
        assert (run.ended(), sales.ended(), stuck.ended()) == ("failed", "success", "failed")
        chain = airflow.trigger("chain")
        asking, watched = airflow.trigger("asking", budget=30), airflow.trigger("watched")
        only_those_with_the_right_get_in(dex, airflow, run, sales)

        browser = playwright.chromium.launch(executable_path=chromium, args=OFF_THE_NETWORK.split())
        page = browser.new_context(viewport=WIDE, locale="en-US").new_page()
        page.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        asked, problems = [], []
        page.on(
            "request",
            lambda request: request.frame.url.startswith(f"{airflow.url}/dex/") and asked.append(request.url),
        )
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("pageerror", lambda error: "/dex/static/" in (error.stack or "") and problems.append(error))
        a_stock_user_gets_a_run_going(dex, page, airflow, run)
        policy_steps.a_stock_user_has_the_tabs(page, airflow)
        policy_steps.the_ui_command_says_which_dag_is_not_imported(airflow)
        the_whole_run_in_one_step(dex, page, airflow, stuck)
        a_user_who_may_not_clear_is_told_so(browser, airflow, chain)
        tab = page.context.new_page()  # The chain runs while the other pages are looked at.
        the_first_refusal_of_a_chain(tab, airflow, chain)
        the_other_pages(dex, page, airflow, run)
        the_same_top_up_for_the_second_refusal(tab)
        a_watcher_group_in_one_step(dex, page, airflow, watched)
        the_chain_succeeds_on_what_only_it_may_spend(dex, tab)
        page.set_viewport_size(WIDE)
        policy_steps.trying_a_policy(page, airflow)
        screenshot(page, "policy")
        the_policy_and_the_switch(dex, page, airflow)
        assert problems == []
        assert asked
        assert [url for url in asked if not url.startswith((airflow.url, "data:"))] == []
        browser.close()

        approvals(dex, airflow, asking)


def only_those_with_the_right_get_in(dex, airflow, run, sales):
    anybody, viewer, barred, admin = (airflow.client(user) for user in (None, "viewer", "sales", "admin"))
    finance, own = (
        {"dag_id": "finance_close", "run_id": run.id},
        {"dag_id": "sales_hourly", "run_id": sales.id},
    )
    today = f"day:{time.strftime('%Y-%m-%d', time.gmtime())}"

    def top_up(client, place, budget="budget.run_ceiling", amount="1 credit"):
        total = today if "session" in budget else f"run:{place['dag_id']}:{place['run_id']}"
        budgets = [{"budget": budget, "total": total, "amount": amount}]
        return client.post("/dex/top-up", params=place, json={"budgets": budgets, "why": "x", "request": "r"})

    for client, status, words in ((anybody, 401, "Log in"), (barred, 403, "You may not see this")):
        answer = client.get("/dex/", params=finance)
        assert (answer.status_code, words in answer.text, "<html" in answer.text) == (status, True, True)
    assert barred.get("/dex/policy").status_code == barred.get("/dex/csv", params=finance).status_code == 403
    assert {
        anybody.get(f"/dex/{path}").status_code
        for path in ("", "advice", "changes", "jumps", "static/dex.css")
    } == {401}
    assert [top_up(client, finance).status_code for client in (anybody, viewer, barred)] == [401, 403, 403]
    assert top_up(barred, own, "budget.session_ceiling", "1m").status_code == 403
    assert "not an amount" in top_up(admin, finance, amount="plenty").json()["detail"]
    del admin.headers["X-Requested-With"]
    assert top_up(admin, finance).status_code == 422
    assert dex.entries(kind="top_up") == []

    seen = viewer.get("/dex/", params=finance).text
    assert "close_books was refused" in " ".join(seen.split())
    assert "<button" not in seen
    assert "finance_close" in viewer.get("/dex/").text
    assert "SAMPLE_XS" in viewer.get("/dex/advice").text

    seen = "".join(
        barred.get(path, params=p).raise_for_status().text
        for path, p in (
            ("/dex/", {}),
            ("/dex/", own),
            ("/dex/csv", {}),
            *((f"/dex/{part}", {}) for part in ("advice", "changes", "jumps")),
            ("/dex/csv", {"only": "changes"}),
        )
    )
    assert "sales_hourly" in seen
    assert "(other DAGs)" in seen
    assert [word for word in ("finance", "close_books", XL, "SAMPLE_") if word in seen] == []
    assert top_up(barred, own).status_code == 200


def a_stock_user_gets_a_run_going(dex, page, airflow, run):
    links = f"/dags/finance_close/dagRuns/{run.id}/taskInstances/%s/links"
    assert airflow.api("GET", links % "report")["extra_links"] == {TAB: None}
    link = airflow.client("viewer").get("/api/v2" + links % "close_books").json()["extra_links"][TAB]
    page.goto(airflow.url + link.removeprefix(PREFIX))
    log_in(page, "user")

    card, budget = page.locator("[data-card]"), page.locator("[data-budget='budget.run_ceiling']")
    expect(card.locator("h2")).to_contain_text("close_books was refused by the run budget")
    expect(budget).to_contain_text(re.compile(r"Used by\D*books\.load_invoices"))
    screenshot(page, "alone")

    budget.get_by_text("Top up for this run").click()
    budget.get_by_label("Why").fill("A slip")
    for amount, words in (("15m", "Give credits"), *[("5000 credits", "Nothing was added yet")] * 2):
        budget.get_by_label("Amount").fill(amount)
        budget.get_by_role("button").dblclick(delay=150)
        expect(budget.locator("output")).to_contain_text(words)
    assert dex.entries(kind="top_up", dag_id="finance_close") == []
    budget.get_by_label("Yes, add that much").check()
    budget.get_by_role("button").click()
    expect(page.locator("#answer")).to_contain_text("Added 5,000 credits to budget.run_ceiling.")
    budget.get_by_text("Withdraw up to 5,000 credits").click()
    budget.get_by_label("Amount to withdraw").fill("5,000 credits")
    budget.locator("[data-action=withdraw]").get_by_label("Why").fill("Too much")
    budget.get_by_role("button", name="Withdraw").click()
    expect(card.get_by_role("button")).to_have_text("Top up and clear")

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/top-up?*", lose_the_reply, times=1)
    card.get_by_label("Why").fill("Month end")
    card.get_by_role("button").click()
    expect(card.locator("output")).to_contain_text("No answer came")
    card.get_by_role("button").click()
    expect(page.locator("#answer")).to_contain_text("when this form was first sent. Cleared 2 tasks.")
    assert ended_after_try(run, "report", 2) == "success"
    expect(page.locator("#outcome")).to_have_text("The run has succeeded.")
    expect(page.locator(".tag.good")).to_have_text("success")
    expect(card).to_have_count(0)
    assert [
        (e["detail"]["who"], e["detail"]["why"]) for e in dex.entries(kind="top_up", dag_id="finance_close")
    ] == [("user Lee", why) for why in ("A slip", "Too much", "Month end")]


def the_whole_run_in_one_step(dex, page, airflow, run):
    frame = page.frame_locator("iframe")
    held = []
    page.route("**/static/actions.js", lambda route: held.append(route), times=1)
    address = f"{airflow.url}/dags/stuck/runs/{quote(run.id, safe='')}/plugin/dex-dag_run"
    page.goto(address, wait_until="commit")
    until(lambda: page.wait_for_timeout(500) or held)
    assert frame.locator("form").count() == 0  # No form shows before the script that sends it has come.
    held[0].continue_()
    expect(frame.locator("[data-card]")).to_have_count(4)
    screenshot(page, "stuck")
    frame.locator("#whole-run").get_by_label("Why").fill("Late file")
    frame.get_by_role("button", name="Top up and clear all").click()
    assert ended_after_try(run, "slow", 2) == "failed"

    slow = frame.locator("[data-card=slow]")
    expect(slow.locator("h2")).to_contain_text("stopped by its own budget")
    expect(frame.locator("[data-card]")).to_have_count(1)
    more_time_is_confirmed_and_withdrawn(page, slow)
    slow.get_by_label("Why").fill("Large file")
    screenshot(page, "refused")
    slow.get_by_role("button", name="Run once with more time").click()
    assert (ended_after_try(run, "slow", 3), run.task("after")["state"]) == ("success", "success")
    expect(frame.locator("[data-card]")).to_have_count(0)


def more_time_is_confirmed_and_withdrawn(page, card):
    def lose_the_clear(route):
        (route.continue_ if route.request.post_data_json["dry_run"] else route.abort)()

    page.route("**/clearTaskInstances", lose_the_clear)
    card.get_by_label("More time").fill("5h")
    card.get_by_label("Why").fill("A slip")
    card.get_by_role("button").click()
    expect(card.locator("output")).to_contain_text("5 h to the next try of slow, which is far more than")
    card.get_by_label("Yes, add that much").check()
    card.get_by_role("button").click()
    card.get_by_text("Withdraw the 5 h more").click()
    page.unroute("**/clearTaskInstances")
    card.get_by_label("Why").fill("Too much")
    card.get_by_role("button", name="Withdraw").click()
    expect(card.get_by_label("More time")).not_to_have_value("5h")


def a_user_who_may_not_clear_is_told_so(browser, airflow, run):
    assert run.ended() == "failed"
    with browser.new_context(viewport=WIDE) as context:
        context.add_cookies(
            [{"name": "_token", "value": airflow.token_of("editor"), "url": airflow.url + "/"}]
        )
        page = context.new_page()
        page.goto(f"{airflow.url}/dex/?dag_id=chain&run_id={quote(run.id)}")
        card = page.locator("[data-card=a]")
        card.get_by_label("Why").fill("Late file")
        card.get_by_role("button").click()
        expect(card.locator("output")).to_contain_text("the right to edit the DAG and its task instances")


def top_up_the_chain(card):
    card.get_by_label("Amount for Daily budget").fill("0.2 credits")
    card.get_by_label("Why").fill("Late file")
    card.get_by_role("button").click()


def the_first_refusal_of_a_chain(page, airflow, run):
    page.goto(f"{airflow.url}/dex/?dag_id=chain&run_id={quote(run.id)}")
    expect(page.locator("#whole-run [data-guess]")).to_contain_text("2 tasks have no successful run")
    screenshot(page, "guess")
    budget = page.locator("[data-budget='budget.run_ceiling']")
    budget.get_by_text("Top up for this run").click()
    budget.get_by_label("Why").fill("Half typed")
    top_up_the_chain(page.locator("[data-card=a]"))
    expect(page.locator("#answer")).to_contain_text(
        "0.2 credits to budgets.chain for this run alone. Cleared 2"
    )


def the_same_top_up_for_the_second_refusal(page):
    expect(page.locator("[data-card=b] button")).to_be_visible(timeout=180_000)
    top_up_the_chain(page.locator("[data-card=b]"))
    expect(page.locator("#answer")).to_contain_text("for this run alone. Cleared 1 task.")


def the_chain_succeeds_on_what_only_it_may_spend(dex, page):
    expect(page.locator("#outcome")).to_have_text("The run has succeeded.", timeout=180_000)
    expect(page.locator("[data-budget='budget.run_ceiling']").get_by_label("Why")).to_have_value("Half typed")
    assert [entry["detail"]["only_run"] for entry in dex.entries(kind="top_up", dag_id="chain")] == [True] * 2
    screenshot(page, "granted")
    budget = page.locator("[data-budget='budgets.chain']")
    budget.get_by_text("from this run").click()
    budget.locator("[data-action=withdraw]").get_by_label("Why").fill("Done")
    budget.get_by_role("button", name="Withdraw").click()
    expect(budget.locator("[data-grant]")).to_contain_text("0 credits left")
    page.close()


def ended_after_try(run, task_id, number):
    """A cleared task waits for a slot, which can take longer than a page is given to change."""
    until(lambda: run.task(task_id)["try_number"] == number, 180, every=0.5)
    return run.ended()


def a_watcher_group_in_one_step(dex, page, airflow, run):
    assert run.ended() == "failed"
    page.goto(f"{airflow.url}/dex/?dag_id=watched&run_id={quote(run.id)}")
    card = page.locator("[data-card='dbt.slow_run']")
    card.get_by_label("Why").fill("Large file")
    card.get_by_role("button", name="Run once with more time").click()
    assert ended_after_try(run, "dbt.slow_run", 2) == "success"
    expect(card).to_have_count(0)
    assert dex.peek("select count(*) from analytics.public.child") == [(1,)]


def the_policy_and_the_switch(dex, page, airflow):
    off = {"mode": "observe", "lasts": "2h", "why": "x"}
    assert {
        airflow.client(user).post("/dex/switch", json=off).status_code for user in ("viewer", "user")
    } == {403}
    barred = airflow.client("sales")
    assert {barred.get(f"/dex/{path}").status_code for path in ("in-force", "history")} == {403}
    assert (
        barred.post("/dex/applies", json=dict.fromkeys(("dag_id", "task_id", "conn_id"), "x")).status_code
        == 403
    )

    page.set_viewport_size(WIDE)
    page.goto(f"{airflow.url}/dex/")
    page.get_by_role("link", name="Policy and switch").click()
    expect(page.locator("#switch")).to_contain_text("Ask somebody who may edit")
    page.get_by_label("DAG", exact=True).fill("stuck")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#result")).to_contain_text("overrides[3].budget.run_ceiling")

    page.context.clear_cookies()
    page.reload()
    log_in(page, "admin")
    page.get_by_label("DAGs").fill("sales_*")
    page.get_by_label("Reason").fill(MARKUP)
    page.get_by_label("For", exact=True).fill("2")
    page.get_by_role("button", name="Switch off").click()
    expect(page.locator("#switch output")).to_contain_text("Give such a time with its unit")
    page.get_by_label("For", exact=True).fill("2h")
    page.get_by_role("button", name="Switch off").click()
    expect(page.get_by_role("alert")).to_contain_text("admin switched the budgets off for the DAGs sales_*")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    screenshot(page, "switch")
    page.get_by_role("button", name="Switch on again").click()
    expect(page.get_by_role("alert")).to_have_count(0)
    until(lambda: [each["code"] for each in dex.entries(kind="switch")] == ["off", "on"], 60)


def log_in(page, user):
    page.get_by_role("link", name="Log in").click()
    page.fill("#username", user)
    page.fill("#password", PASSWORD)
    page.press("#password", "Enter")


def the_other_pages(dex, page, airflow, run):
    frame = page.frame_locator("iframe")
    in_run = f"{airflow.url}/dags/finance_close/runs/{quote(run.id, safe='')}"

    def drawn(name):
        canvas = frame.locator(f"[data-chart={name}][width]")
        return canvas.evaluate(
            "c => Object.fromEntries(Chart.getChart(c).data.datasets.map(d => [d.label, d.data]))"
        )

    page.goto(f"{in_run}/plugin/dex-dag_run")
    timeline = drawn("timeline")
    assert (len(timeline["Statements"]), len(timeline["Tail"])) == (6, 3)
    screenshot(page, "run")
    page.goto(f"{airflow.url}/dags/finance_close/tasks/group/books/plugin/dex-task")
    expect(frame.locator("[data-list=models] td a")).to_have_text([re.compile(r"books\.")] * 2)

    page.goto(f"{airflow.url}/plugin/dex")
    assert drawn("days").keys() == {XS, XL, "REPORTING_XL", "SAMPLE_XS", "SAMPLE_L"}
    expect(frame.locator("#advice")).to_contain_text("Shorten AUTO_SUSPEND from 10 min")
    expect(frame.locator("[data-set-aside]")).to_contain_text("$30.00 left of $30.00")
    expect(frame.locator("[data-budget='budget.session_ceiling'] [data-forecast]")).to_contain_text(
        "ends the day at"
    )
    expect(frame.locator("[data-list=teams]")).to_contain_text("money")
    expect(frame.locator("[data-list=jumps] .name")).to_contain_text(["sample_finance / dim_accounts_run"])
    with page.expect_download() as download:
        frame.locator("[data-list=dags]").get_by_role("link", name="CSV").click()
    assert download.value.path().read_text().splitlines()[1].startswith("sample_sales,")
    expect(frame.locator("html.dark")).to_have_count(0)
    screenshot(page, "overview")
    page.emulate_media(color_scheme="dark")
    expect(frame.locator("html.dark")).to_have_count(1)

    def drill_in():
        frame.locator("[data-list=dags]").get_by_role("link", name="sample_finance").click()
        page.wait_for_timeout(1000)  # It must stay there too.
        expect(frame.locator("nav")).to_contain_text("sample_finance")

    for way_back in (page.go_back, page.get_by_role("link", name="Spend", exact=True).click):
        drill_in()
        way_back()
        expect(frame.locator("nav")).to_have_text("All DAGs")
    drill_in()
    screenshot(page, "dag")
    frame.get_by_label("Period").select_option(label="Last 7 days")
    expect(frame.locator("option[selected]")).to_have_text("Last 7 days")  # Only the new page has that.
    frame.get_by_role("link", name="sample_finance.close_books").click()
    expect(frame.locator("nav")).to_contain_text("close_books")
    page.reload()
    assert len(drawn("history")["Actual"]) == 5
    screenshot(page, "task")

    figures_steps.from_a_change_to_its_run_in_airflow(page, airflow)

    task_key = TaskKey("finance_close", MARKUP, MARKUP, node=MARKUP)
    history.run(settings.ledger(), [history.Task(time.time() - 86400, 9000, task_key, estimate=1)], MARKUP)
    page.goto(f"{airflow.url}/dags/finance_close/plugin/dex-dag")
    assert MARKUP in drawn("days")
    frame.locator("[data-list=runs]").get_by_role("link", name=MARKUP).click()
    expect(frame.locator("nav")).to_contain_text(MARKUP)
    expect(frame.locator("img")).to_have_count(0)

    page.set_viewport_size(NARROW)
    for query in ("", f"dag_id=finance_close&run_id={quote(run.id)}"):
        page.goto(f"{airflow.url}/dex/?{query}")
        assert page.evaluate("document.documentElement.scrollWidth") <= NARROW["width"]
        assert (
            min(
                cell.bounding_box()["width"]
                for cell in page.locator(".name, .words").all()
                if cell.inner_text()
            )
            > 250
        )
    page.set_viewport_size({**NARROW, "width": 310})  # What Airflow's side bar leaves of it.
    page.reload()
    figures_steps.no_label_of_a_chart_is_cut_off(page)


def approvals(dex, airflow, run):
    def asked(task_id):
        until(lambda: run.task(task_id)["state"] in ("awaiting_input", "failed", "success"), 180, every=0.5)
        assert run.task(task_id)["state"] == "awaiting_input", run.xcom(task_id, "dex_summary")
        path = f"/dags/asking/dagRuns/{run.id}/taskInstances/{task_id}/-1/hitlDetails"
        return path, airflow.api("GET", path)["options"]

    def answer(task_id, user, choice=0):
        path, options = requests[task_id]
        body = {"chosen_options": [options[choice]], "params_input": {"why": f"for {task_id}"}}
        if not (reply := airflow.client(user).patch(f"/api/v2{path}", json=body)).is_success:
            return reply.json()["detail"]
        return until(lambda: {"success", "failed"} & {run.task(task_id)["state"]}, 180, every=0.5).pop()

    requests = {task_id: asked(task_id) for task_id in ("sql", "dbt", "one", "two", "hook", "daily")}
    assert {task_id: requests[task_id][1][0] for task_id in ("sql", "dbt", "hook")} == {
        "sql": "Approve 94 s for budget.run_ceiling",
        "dbt": "Approve 2 min 4 s for budget.run_ceiling",
        "hook": "Approve 5 min for this task and 5 min for budget.run_ceiling",
    }
    assert [entry for entry in dex.entries(dag_id="asking") if entry["billed_seconds"]] == []

    assert "every DAG under budgets.all" in answer("daily", "sales")
    assert answer("daily", "user") == "success"
    assert answer("sql", "sales", 1) == "failed"
    assert "sales rejected the request for 94 s" in run.xcom("sql", "dex_summary")
    assert [answer(task_id, "sales") for task_id in ("dbt", "one", "two")] == ["success"] * 3
    assert dex.peek("select a from analytics.public.m") == [(1,)]
    assert "Only these users may approve: user" in answer("hook", "admin")
    assert (answer("hook", "user"), run.xcom("hook", "return_value")) == ("success", 7)
    assert [
        (e["status"], *map(e["detail"].get, ("amount", "who", "why"))) for e in dex.entries(kind="approval")
    ] == [
        ("success", "94 s", "user Lee", "for daily"),
        ("refused", "94 s", "sales", "for sql"),
        ("success", "2 min 4 s", "sales", "for dbt"),
        ("success", "2 min 44 s", "sales", "for one"),
        ("success", "12 s", "sales", "for two"),
        ("success", "5 min", "user Lee", "for hook"),
        ("failed", "5 min", "user Lee", "for hook"),
    ]


def screenshot(page, name):
    """Light and dark, at both widths."""
    if not (folder := os.environ.get("DEX_SCREENSHOTS")):
        return
    ours = next(frame for frame in page.frames if frame.url.split("/", 3)[3].startswith(f"{PREFIX[1:]}/dex/"))
    alone = page.context.new_page()
    page.mouse.move(0, 0)
    ours.evaluate("scrollTo(0, 0)")
    for target, size, suffix in ((page, WIDE, ""), (alone, WIDE, "-whole"), (alone, NARROW, "-narrow")):
        target.set_viewport_size(size)
        if target is alone:
            alone.goto(ours.url)
        for words in (ours if target is page else alone).locator(".card p").all():
            words.evaluate(r"e => e.textContent = e.textContent.replace(/\/\S+dex.yml/, 'dags/dex.yml')")
        for scheme in ("dark", "light"):
            target.emulate_media(color_scheme=scheme)
            target.wait_for_timeout(500)
            target.screenshot(path=f"{folder}/{name}{suffix}-{scheme}.png", full_page=target is alone)
    alone.close()
