"""A stock Cosmos task on a profiles.yml that is all Jinja builds as it does without the gate."""

import json

from tests.gate_all.conftest import stock  # noqa: F401
from tests.support.dbt_project import model, write_project
from tests.support.deployment import TPCH

LOOK = (
    f"select current_role() as r, current_schema() as s, current_warehouse() as w from {TPCH}.region limit 1"
)


def test_every_field_may_be_jinja_and_dbt_puts_its_tag_back(dex, stock):  # noqa: F811
    dex.add_role("analyst")
    dex.admin("create warehouse hidden auto_suspend = 60 initially_suspended = true")  # From PUBLIC.
    dex.policy({"other_warehouses": ["hidden"]})
    values = {
        "type": "snowflake",
        "account": dex.sandbox.account,
        "host": "127.0.0.1",
        "user": "U",
        "password": "p",
    }
    values |= {"database": "analytics", "warehouse": "hidden", "query_tag": '{"app":"dbt","team":"fin"}'}
    target = {key: f"{{{{ env_var('SF_{key.upper()}') }}}}" for key in values}
    target |= {"role": "{{ var('role') | upper }}", "schema": "{{ env_var('SF_SCHEMA', 'gold') }}"}
    target |= {"port": f"{{{{ '{dex.sandbox.port}' | as_number }}}}", "threads": 1}
    files = {
        "models/a.sql": model(LOOK, query_tag="finance_daily"),
        "models/b.sql": model("select * from {{ ref('a') }}"),
    }
    project = write_project(
        dex.folder, {**files, "profiles.yml": json.dumps({"small": {"outputs": {"prod": target}}})}
    )
    body = f"""
        from cosmos import DbtRunLocalOperator, ProfileConfig
        DbtRunLocalOperator(
            task_id="t", project_dir={str(project)!r}, vars={{"role": "analyst"}}, emit_datasets=False,
            profile_config=ProfileConfig("small", "prod", {str(project / "profiles.yml")!r}),
            env={ {f"SF_{key.upper()}": value for key, value in values.items()} },
        )
    """
    seen = []
    for gate_all in ("False", "True"):
        dex.setenv(AIRFLOW__DEX__GATE_ALL=gate_all)
        task = stock(body)["tasks"]["t"]
        tags = [dex.sent(f"table analytics.gold.{name}")[-1].query_tag for name in "ab"]
        seen.append((task["state"], dex.peek("select * from gold.b"), tags[0], json.loads(tags[1])))

    assert seen[0] == (
        "success",
        [("ANALYST", "GOLD", "HIDDEN")],
        "finance_daily",
        {"app": "dbt", "team": "fin"},
    )
    assert seen[1][:3] == seen[0][:3]
    assert seen[1][3].keys() - seen[0][3].keys() == {"dag_id", "task_id", "run_id"}
    assert (seen[1][3]["app"], task["dex_ledger"]["warehouse"]) == ("dbt", "HIDDEN")
