"""`mutate` and its operator, with the real dbt."""

from tests.dbt_tools.support import TARGET, configs
from tests.support.dbt_project import write_project
from tests.support.deployment import TPCH, XS

MODEL = f"select n_name as name, n_regionkey as region from {TPCH}.nation where n_regionkey > 2.5"
NOT_NULL = "models: [{name: m, columns: [{name: name, data_tests: [not_null]}]}]"
HOOK = "on-run-start: ['create table analytics.public.hooked (a int)']\n"
SPEND = ("--json", "--confirm", "--budget", 300)


def files_of(project):
    return {path: path.is_file() and path.read_bytes() for path in project.rglob("*")}


def results(report):
    return {mutant["kind"]: mutant["status"] for mutant in report["mutants"]}


def test_a_mutant_survives_until_a_test_is_added(dex, command):
    files = {
        "models/m.sql": MODEL,
        "models/m.yml": NOT_NULL,
        "tests/broken.sql": "select m.name from {{ ref('m') }}",
    }
    project = write_project(dex.folder, files)
    before, objects = files_of(project), dex.admin("show terse objects in account")

    asked = command("mutate", "m", "--project-dir", project)
    assert (asked.code, "[confirmation_needed]" in asked.err, dex.sandbox.billed_seconds(XS)) == (1, True, 0)

    done = command("mutate", "m", "--project-dir", project, "--check-equivalence", *SPEND[1:])
    rows = [" ".join(line.split()) for line in done.out.splitlines()]
    assert done.code == 1
    assert "survived 1 The filter `n_regionkey > 2.5` was dropped. it changes the model's rows" in rows
    assert "3 survived, 1 equivalent." in rows
    assert "broken was left out: it fails or warns on the model as it is." in rows
    assert (files_of(project), dex.admin("show terse objects in account")) == (before, objects)

    (project / "tests/only_far.sql").write_text("select * from {{ ref('m') }} where m.region < 3")
    done = command("mutate", "m", "--project-dir", project, "--check-equivalence", *SPEND)
    assert (done.code, results(done.json)) == (
        0,
        {
            "boundary": "equivalent",
            "comparison": "killed",
            "filter_dropped": "killed",
            "filter_negated": "killed",
        },
    )
    assert done.json["mutants"][-1]["killed_by"] == ["only_far"]
    dex.assert_ledger_equals_meter()


def test_unit_tests_kill_mutants_and_no_hook_runs(dex, command):
    dex.policy({**TARGET, "databases": [TPCH]}, {"ceiling": 600})
    dex.admin("create schema analytics.dbt", "create table analytics.dbt.sales (amount int)")
    unit = """
unit_tests:
  - name: at_the_limit
    model: m
    given: [{input: ref('sales'), rows: [{amount: 9}, {amount: 10}, {amount: 11}]}]
    expect: {rows: [{amount: 10}, {amount: 11}]}
    overrides: {macros: {half: "1"}}
"""
    files = {
        "models/sales.sql": "select 1 as amount",
        "models/m.sql": "select amount, {{ half() }} as half from {{ ref('sales') }} where amount >= 10",
        "models/m.yml": unit,
        "macros/half.sql": "{% macro half() %} amount / 2 {% endmacro %}",
        "models/kept.sql": "{{ config(materialized='incremental') }} select * from {{ ref('m') }}",
        "tests/all_kept.sql": "select * from {{ ref('m') }} except select * from {{ ref('kept') }}",
        "dbt_project.yml": HOOK,
        "packages.yml": "packages: [{local: ../package}]",
        "dbt_packages/package/dbt_project.yml": f"name: package\n{HOOK}",
    }
    project = write_project(dex.folder, files)
    before, objects = files_of(project), dex.admin("show terse objects in account")
    report = command("mutate", "m", "--project-dir", project, *SPEND).json
    assert [kind for kind, status in results(report).items() if status != "killed"] == ["division"]
    assert (report["mutants"][0]["status"], report["mutants"][0]["not_tried"]) == (
        "undecided",
        ["all_kept", "at_the_limit"],
    )
    assert (report["counts"]["killed"], report["tests"]) == (4, ["at_the_limit"])
    assert (files_of(project), dex.admin("show terse objects in account")) == (before, objects)
    dex.assert_ledger_equals_meter()


def test_when_the_budget_runs_out_the_rest_are_not_run(dex, caplog, capfd):
    dex.policy(TARGET)
    dex.admin(
        "create schema analytics.dbt",
        f"create view analytics.dbt.slow as select *, system$wait(0.5) as w from {TPCH}.nation",
    )
    comparisons = ", ".join(f"n_name > 'secret{n}' as c{n}" for n in range(10))
    slow = f"{{{{ config(materialized='ephemeral') }}}} select n_name as name, {comparisons} from analytics.dbt.slow"
    project = write_project(dex.folder, {"models/m.sql": slow, "models/m.yml": NOT_NULL})
    body = (
        configs(repr(str(project))) + "DexDbtMutationTestOperator(task_id='t', model='m', budget=4, **shared)"
    )
    task = dex.run(body, retries=1)["tasks"]["t"]
    counts = task["dex_mutation"]["counts"]
    assert (task["state"], task["tries"], task["dex_ledger"]["code"]) == (
        "failed",
        1,
        task["dex_mutation"]["stopped"],
    )
    assert counts["survived"] > 0 and counts["not_run"] > 10 and sum(counts.values()) == 20
    assert task["dex_ledger"]["statement_seconds"] < 5
    logged = caplog.text + "".join(capfd.readouterr())
    assert "survived (line 1)" in logged and "'secret" not in logged
    assert "secret" not in str([task, dex.entries()])
    dex.assert_ledger_equals_meter()


def test_a_macro_that_queries_needs_the_confirmation_too(dex, command):
    model = f"{{% do run_query('select max(r_name) from {TPCH}.region') %}} select random() as name, 1 / 2 as half"
    own_budget = "{{ config(meta={'dex': {'budget': 500}}) }}"
    project = write_project(dex.folder, {"models/m.sql": own_budget + model, "models/m.yml": NOT_NULL})
    assert command("mutate", "m", "--project-dir", project, "--json").json["code"] == "confirmation_needed"
    assert dex.sandbox.billed_seconds(XS) == 0
    [mutant] = command("mutate", "m", "--project-dir", project, "--check-equivalence", *SPEND).json["mutants"]
    assert (mutant["status"], mutant["equivalence"]) == ("survived", "unknown")


def test_a_model_that_is_not_there(dex, command):
    refusal = command(
        "mutate", "n", "--project-dir", write_project(dex.folder, {"models/m.sql": MODEL}), *SPEND
    ).json
    assert (refusal["code"], refusal["message"]) == (
        "bad_argument",
        "'n' is not the name of one model. There are: m.",
    )
