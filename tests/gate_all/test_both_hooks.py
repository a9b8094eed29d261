"""DexSnowflakeHook, and the stock hook under gate_all, behave alike."""

import json

import pytest

from tests.support.deployment import XS

WAIT = "select system$wait(0.1)"


@pytest.fixture(params=["DexSnowflakeHook", "SnowflakeHook"])
def run(request, dex, stock):
    """Runs tasks that call the hook `Hook`."""
    is_ours = request.param == "DexSnowflakeHook"
    dex.setenv(AIRFLOW__DEX__GATE_ALL=str(not is_ours))
    dex.connection(warehouse=XS)
    dex.policy(snowflake={"default_access": "write"})
    header = f"""
        from airflow_dex.hooks.snowflake import DexSnowflakeHook
        Hook = {request.param}"""
    return lambda body: stock(header + body, retries=0)["tasks"]


def test_an_engines_creator_must_log_in_through_the_hook_unless_gate_all_catches_it(dex, run):
    tasks = run(f"""
        import snowflake.connector, sqlalchemy

        def query(**arguments):
            with Hook().get_sqlalchemy_engine(arguments).connect() as connection:
                connection.exec_driver_sql({WAIT!r})

        def own_login():
            return snowflake.connector.connect(**Hook()._get_conn_params())

        task(lambda: query(creator=Hook().get_conn), task_id="gated")()
        task(lambda: query(creator=own_login), task_id="creator")()
        task(lambda: query(pool=sqlalchemy.QueuePool(own_login)), task_id="pool")()
    """)
    is_caught = dex.env["AIRFLOW__DEX__GATE_ALL"] == "True"
    assert {name: (each["state"], each["dex_ledger"]["code"]) for name, each in tasks.items()} == {
        "gated": ("success", None),
        **dict.fromkeys(["creator", "pool"], ("success", None) if is_caught else ("failed", "not_gated")),
    }
    assert [statement.timeout for statement in dex.sent(WAIT)] == [60] * (3 if is_caught else 1)


def test_a_callback_that_is_first_to_use_the_hook_is_charged_to_its_failed_task(dex, run):
    tasks = run(f"""
        kept = []
        task(lambda: 1 / 0, task_id="closes", on_failure_callback=lambda _: Hook().run({WAIT!r}))()
        leave_open = lambda _: kept.append(Hook().get_cursor().execute({WAIT!r}))
        task(lambda: 1 / 0, task_id="leaves_open", on_failure_callback=leave_open)()
    """)
    assert [each["dex_ledger"]["status"] for each in tasks.values()] == ["failed", "failed"]
    assert {json.loads(statement.query_tag)["task_id"] for statement in dex.sent(WAIT)} == tasks.keys()
    dex.assert_ledger_equals_meter()


def test_a_callbacks_fork_is_charged_to_the_task(dex, run):
    task = run(f"""
        import multiprocessing

        def audit(context):
            child = multiprocessing.get_context("fork").Process(target=lambda: Hook().run("select system$wait(1)"))
            child.start()
            child.join()

        task(lambda: Hook().run({WAIT!r}), task_id="t", on_success_callback=audit)()
    """)["t"]
    assert task["dex_ledger"]["statement_seconds"] > 1
    dex.assert_ledger_equals_meter()


def test_only_a_uri_that_is_asked_for_leads_to_the_proxy(dex, run):
    tasks = run("""
        import sqlalchemy

        def dialect_name():
            return sqlalchemy.make_url(Hook().get_uri()).host

        task(dialect_name, task_id="uri")()
        task(lambda: [Hook().dialect_name, Hook()._get_openlineage_authority(None)], task_id="names")()
    """)
    assert tasks["uri"]["return_value"] == "127.0.0.1"
    assert "dex_ledger" in tasks["uri"]
    assert tasks["names"]["return_value"][0] == "snowflake"
    assert "dex_ledger" not in tasks["names"]


def test_observe_mode_records_an_engine_that_a_fork_makes_from_the_uri(dex, run):
    dex.policy({"default_access": "write"}, {"mode": "observe"})
    run(f"""
        import multiprocessing, sqlalchemy

        @task
        def t():
            uri, login = Hook().get_uri(), Hook()._get_conn_params()

            def query():
                arguments = {{key: login[key] for key in ("private_key", "host", "port") if key in login}}
                engine = sqlalchemy.create_engine(uri, connect_args=arguments, poolclass=sqlalchemy.NullPool)
                with engine.connect() as connection:
                    connection.exec_driver_sql({WAIT!r})

            child = multiprocessing.get_context("fork").Process(target=query)
            child.start()
            child.join()

        t()
    """)
    assert [json.loads(statement.query_tag)["task_id"] for statement in dex.sent(WAIT)] == ["t"]


def test_a_users_classes_are_not_taken_for_a_librarys_by_name_or_attribute(dex, stock):
    dex.policy(snowflake={"refuse_ungated": True})
    dex.connection(warehouse=XS)
    tasks = stock(f"""
        from airflow.sdk import BaseOperator

        def execute(self, context):
            type("DexSnowflakeHook", (SnowflakeHook,), {{}})().run({WAIT!r})

        for name in ("SnowflakeSqlApiOperator", "BashOperator", "cosmos", "airflow_dex"):
            kind = type(name, (BaseOperator,), dict(execute=execute, command="dbt", __module__=__name__))
            kind(task_id=name).on_success_callback = None if name == "cosmos" else print
    """)["tasks"]
    assert [(each["state"], each["dex_ledger"]["status"]) for each in tasks.values()] == [
        ("success", "success")
    ] * 4
