"""The task endpoints, against Snowflake's own OpenAPI spec."""

from datetime import datetime

import pytest
from jsonschema import Draft4Validator, FormatChecker
from referencing import Registry
from referencing.jsonschema import DRAFT4
from ruamel.yaml import YAML

from tests.sandbox.support import XL, XS
from tests.support import ROOT
from tests.support.programs import until

SPECS = ROOT.parent / "shared" / "data" / "rest-specs"
PATH = "databases/{database}/schemas/{schema}/tasks/{name}/"
TASK = PATH.format(database="analytics", schema="public", name="root")
ON_XL = {"X-Snowflake-Warehouse": XL}


@pytest.fixture(scope="module")
def conforming():
    if not SPECS.is_dir():
        pytest.skip(f"Snowflake's REST specs are not in {SPECS}")
    specs = {name: YAML(typ="safe").load(SPECS / name) for name in ("task.yaml", "common.yaml")}
    registry = Registry().with_resources((name, DRAFT4.create_resource(spec)) for name, spec in specs.items())
    formats = FormatChecker(())
    # The spec's own examples have no offset, which RFC 3339 would require.
    formats.checks("date-time", ValueError)(datetime.fromisoformat)

    def check(endpoint, response):
        path = f"/api/v2/{PATH}{endpoint}"
        listed = specs["task.yaml"]["paths"][path]["get"]["responses"][str(response.status_code)]
        place = listed.get("$ref") or f"task.yaml#/paths/{path.replace('/', '~1')}/get/responses/200"
        schema = {"$ref": f"{place}/content/application~1json/schema"}
        Draft4Validator(schema, registry=registry, format_checker=formats).validate(response.json())
        return response.json()

    return check


@pytest.mark.parametrize("times", ["local", "utc", "offset"])
@pytest.mark.parametrize("reply", ["at_once", "accepted_first"])
def test_the_replies_follow_the_spec(sandbox, api, conforming, times, reply):
    sandbox.reset(readings={"graph_times": times, "graph_reply": reply})
    admin = sandbox.connect().cursor()

    def runs(endpoint):
        response = api("GET", TASK + endpoint, headers=ON_XL)
        assert response.status_code == (200 if reply == "at_once" else 202)
        if response.status_code == 202:
            assert response.headers["Location"].endswith(conforming(endpoint, response)["resultHandler"])
            response = api("GET", response.headers["Location"].removeprefix("/api/v2/"))
        return conforming(endpoint, response)

    admin.execute("create task root as select system$wait(60)").execute("execute task root")
    until(lambda: [run["state"] for run in runs("current-graphs")] == ["EXECUTING"])
    admin.execute("select system$user_task_cancel_ongoing_executions('root')")
    [run] = until(lambda: runs("complete-graphs"))
    assert (run["state"], run["first_error_code"]) == ("CANCELLED", 604)
    assert bool(datetime.fromisoformat(run["completed_time"]).tzinfo) == (times == "offset")


@pytest.mark.parametrize("endpoint", ["current-graphs", "complete-graphs"])
def test_a_call_takes_the_users_defaults_unless_its_headers_say_otherwise(
    sandbox, api, sql, conforming, endpoint
):
    def status(**headers):
        response = api("GET", TASK + endpoint, headers={f"X-Snowflake-{k}": v for k, v in headers.items()})
        conforming(endpoint, response)
        return response.status_code

    sql("create task root as select 1", "create role nobody")
    assert status() == 400
    sql(f"alter user sandbox set default_warehouse = {XS} default_role = nobody")
    assert status() == 404
    assert (status(Role="transformer", Warehouse=f'"{XL}"'), sandbox.billed_seconds(XS)) == (200, 0)
    assert sandbox.billed_seconds(XL) >= 60
    assert (status(Role="transformer"), sandbox.billed_seconds(XS) >= 60) == (200, True)
