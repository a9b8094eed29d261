"""Steps of the browser test: why spend has changed, and what finance needs."""

import re
import time

from playwright.sync_api import expect

from airflow_dex.core.figures import periods


def from_a_change_to_its_run_in_airflow(page, airflow):
    frame = page.frame_locator("iframe")
    page.goto(f"{airflow.url}/plugin/dex")
    expect(frame.locator("[data-list=changes] > p").first).to_contain_text(
        "More runs: sample_sales / refresh ran"
    )
    expect(frame.locator("[data-list=jumps] .words")).to_contain_text(
        ["Changed SQL: a try of model.finance.dim_accounts"]
    )

    frame.get_by_label("Period").select_option(label="Last week")
    first, last = periods.dates(periods.span(periods.relative("last-week", time.time()), time.time()), 0)
    expect(frame.locator("[data-list=changes]")).to_contain_text(f"was billed from {first} to {last} than")
    with page.expect_download() as download:
        frame.locator("[data-list=changes]").get_by_role("link", name="CSV").click()
    assert download.value.suggested_filename == f"snowflake-changes-{first}-to-{last}.csv"
    assert download.value.path().read_bytes().startswith(b"\xef\xbb\xbfdag,model_or_task,")

    frame.get_by_label("Period").select_option(label="Today")
    frame.locator("[data-list=teams]").get_by_role("link", name="money").click()
    expect(frame.locator("[data-list=dags] h2")).to_contain_text("DAGs of money")
    frame.locator("[data-list=dags]").get_by_role("link", name="finance_close").click()
    frame.locator("[data-list=runs] td a").click()
    expect(frame.locator("[data-list=tries]")).to_contain_text(time.strftime("%Y-", time.gmtime()))
    frame.get_by_role("link", name="Open in Airflow").click()
    expect(page).to_have_url(re.compile(r"/dags/finance_close/runs/[^/]+$"))


def no_label_of_a_chart_is_cut_off(page):
    """At the page's present width."""
    overhangs = page.locator("[data-chart=timeline][width]").evaluate(
        """canvas => {
          const { ctx, scales: { y } } = Chart.getChart(canvas);
          return y.getLabelItems().map(({ label, font, options }) => {
            ctx.font = font.string;
            return ctx.measureText(label).width - options.translation[0];
          });
        }"""
    )
    assert max(overhangs) <= 0
