"""What gate_all does with a login that brings its own credential, beyond the suite in `test_forms.py`."""

import json
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from airflow_dex.executions.child import sitecustomize
from airflow_dex.integration.gate_all import own_logins
from tests.gate_all import forms
from tests.support.deployment import XL
from tests.support.programs import until

WAIT = "select system$wait(0.1)"


@pytest.fixture
def names(dex, stock):
    return forms.set_up(dex)


@pytest.fixture
def run(dex, names):
    """Runs one task with this body, in its own process or as the script of a child's Python."""

    def run(body, python=None):
        head = f"import sys; sys.path.append({names['FOLDER']!r})\nimport own, snowflake.connector as sf\n"
        (script := dex.folder / "script.py").write_text(head + textwrap.dedent(body))
        start = (
            f"subprocess.run([{python}, {str(script)!r}], check=True)"
            if python
            else f"exec(open({str(script)!r}).read(), {{}})"
        )
        source = (
            forms.source(names, "own", [], 0, retries=0)
            + f"\n    task(lambda: {start} and None, task_id='t')()"
        )
        return dex.run_file(source, "own")["tasks"]["t"]

    return run


EITHER = pytest.mark.parametrize("python", [None, "PYTHON"])


def logins(dex):
    return [each for each in dex.sandbox.logins() if each.user == "OWN"]


@EITHER
@pytest.mark.parametrize("refuses", [False, True])
def test_a_user_with_mfa_logs_in_once_and_is_named(dex, run, caplog, python, refuses):
    dex.policy({"refuse_ungated": refuses})
    dex.sandbox.enrol_in_mfa("OWN")
    task = run(f"own.build({WAIT!r})", python)
    assert (len(logins(dex)), "cannot reach own.t: a second login could ask a person" in caplog.text) == (
        1,
        True,
    )
    expected = ("failed", "not_gated", 0) if refuses else ("success", None, 1)
    assert (task["state"], task["dex_ledger"]["code"], len(dex.sent(WAIT))) == expected
    assert refuses or task["dex_ledger"]["incomplete"] == ["not_recorded"]


@pytest.mark.parametrize("more", [{"passcode": "123456"}, {"authenticator": "username_password_mfa"}])
def test_a_login_that_shows_mfa_is_made_once(dex, run, caplog, more):
    task = run(f"sf.connect(**own.login(), **{more}).cursor().execute({WAIT!r})")
    assert (task["state"], len(logins(dex)), "cannot reach own.t" in caplog.text) == ("success", 1, True)


@EITHER
def test_a_wrong_password_is_tried_once_and_fails_in_the_connectors_words(dex, run, python):
    attempts = dex.sandbox.refuse_logins("OWN")
    body = """
        try:
            own.build("select 1")
        except sf.DatabaseError as error:
            assert "Incorrect username or password" in str(error)
        else:
            raise AssertionError
    """
    assert (run(body, python)["state"], attempts) == ("success", ["OWN"])


def test_a_credential_that_fails_for_the_gate_is_named_and_used_as_written(dex, run, caplog):
    dex.sandbox.refuse_logins("OWN", times=1)
    assert run(f"own.build({WAIT!r}, 'token')")["state"] == "success"
    assert ("the gate cannot log in with its credential" in caplog.text, len(dex.sent(WAIT))) == (True, 1)


@pytest.mark.parametrize("python", [None, "CONNECTOR_3", "CONNECTOR_5"])
def test_each_way_to_give_the_connector_its_arguments_is_gated(dex, run, python):
    (home := dex.folder / "home").mkdir()
    login = json.loads((dex.folder / "own/logins.json").read_text())["key"]
    entry = "".join(f"{key} = {json.dumps(value)}\n" for key, value in login.items())
    (toml := home / "connections.toml").write_text(f"[default]\n{entry}[named]\n{entry}")
    toml.chmod(0o600)
    dex.setenv(SNOWFLAKE_HOME=str(home))
    task = run(
        f"""
        from pathlib import Path
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        login = own.login("key")
        key = load_pem_private_key(Path(login.pop("private_key_file")).read_bytes(), login.pop("private_key_file_pwd").encode())
        ways = [dict(login, private_key=key)]
        if {bool(python)}:
            ways += [dict(), dict(connection_name="named", warehouse={XL!r})]
            ways += [dict(connection_name="named", connections_file_path=Path({str(toml)!r}))]
        if hasattr(sf, "ConnectionConfig"):
            ways += [dict(config=sf.ConnectionConfig(**own.login("token")))]
        for way in ways:
            sf.connect(**way).cursor().execute({WAIT!r})
        if hasattr(sf, "ConnectionConfig"):
            import asyncio, snowflake.connector.aio as aio

            async def main():
                async with aio.Connection(**own.login("token")) as connection:
                    await connection.cursor().execute({WAIT!r})

            asyncio.run(main())
        """,
        python,
    )
    sent = dex.sent(WAIT)
    assert (task["state"], len(sent)) == ("success", {None: 1, "CONNECTOR_3": 4, "CONNECTOR_5": 6}[python])
    assert all(each.timeout <= 60 and '"task_id":"t"' in each.query_tag for each in sent)
    assert [each.warehouse for each in sent].count(XL) == bool(python)


def test_a_login_has_the_policy_of_the_connection_to_its_account(dex, run):
    dex.setenv(AIRFLOW_CONN_OTHER=json.dumps({"conn_type": "snowflake", "extra": {"account": "Org_Other"}}))
    dex.policy(overrides=[{"connections": ["gone", "other"], "budget": {"ceiling": 7}}])
    body = "sf.connect(**own.login('token') | {'account': %r}).cursor().execute(%r)"
    assert run(f"{body % ('org-other', WAIT)}\n{body % ('third', WAIT)}")["state"] == "success"
    assert [each.timeout > 7 for each in dex.sent(WAIT)] == [False, True]


def test_the_task_and_its_children_share_one_budget(dex, run, names):
    dex.policy(budget={"ceiling": 3})
    grandchild = [names["PYTHON"], f"{names['FOLDER']}/own.py", "select system$wait(2.1)"]
    child = f"import subprocess; subprocess.run({grandchild}, env={names['BARE']}, check=True)"
    task = run(f"""
        import subprocess
        own.build("select system$wait(2)")
        subprocess.run([sys.executable, "-c", {child!r}], check=True)
    """)
    assert (task["state"], task["dex_ledger"]["code"]) == ("failed", "killed_at_budget")
    assert [each.error_code for each in dex.sent("system$wait")] == [None, 630]


@pytest.mark.parametrize(("mode", "state"), [("observe", "success"), ("enforce", "failed")])
@pytest.mark.parametrize("broken", ["answer", "_open"])
def test_a_fault_of_ours_leaves_a_child_on_its_own_connection_only_in_observe_mode(
    dex, run, monkeypatch, mode, state, broken
):
    dex.policy(budget={"mode": mode})
    monkeypatch.setattr(own_logins.OwnLogins, broken, lambda *_: 1 / 0)
    task = run(f"own.build({WAIT!r}, 'token')", "PYTHON")
    assert (task["state"], len(dex.sent(WAIT))) == (state, mode == "observe")


def test_a_connection_with_temporary_objects_from_its_import_is_named_and_kept(dex, names, caplog):
    source = forms.source(names, "own", ["on_import"], 0.1).replace(
        '"use schema public"', '"use schema public"); EARLY.execute("create temporary table mine (a int)"'
    )
    task = dex.run_file(source.replace("EARLY.execute(sql)", "EARLY.execute('select * from mine')"), "own")[
        "tasks"
    ]["on_import"]
    assert (task["state"], "its connection was opened on import" in caplog.text) == ("success", True)


def test_a_childs_own_sitecustomize_runs_and_it_imports_nothing_more(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 'ran'")
    program = "import sys, sitecustomize; print(sitecustomize.MINE, sys.path, sorted(set(sys.modules) - {'__future__'}))"
    env = {"PYTHONPATH": str(tmp_path)}
    stock, ours = (
        subprocess.check_output([sys.executable, "-c", program], env=each)
        for each in (env, sitecustomize.variables(env, "1:a:b"))
    )
    assert (ours, stock[:3]) == (stock, b"ran")


def test_a_child_sends_no_credential_to_a_stranger_on_its_tasks_old_port(dex, names):
    def stranger():
        with listener.accept()[0] as client:
            client.sendall(b"not the proof\n")
            return client.makefile().read()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        heard, address = pool.submit(stranger), f"{listener.getsockname()[1]}:secret:proof"
        env = names["BARE"] | sitecustomize.variables({}, address)
        subprocess.run([names["PYTHON"], f"{names['FOLDER']}/own.py", WAIT], env=env, check=True)
    assert (heard.result(), len(dex.sent(WAIT))) == ("secret\n", 1)


def test_our_bash_operator_gates_both_its_own_login_and_a_scripts_once(dex, stock, names, caplog):
    dex.policy({"refuse_ungated": True})
    script = (
        f"import own, snowflake.connector as sf; own.build({WAIT!r}); sf.connect().cursor().execute({WAIT!r})"
    )
    task = stock(f"""
        from airflow_dex.operators.bash import DexBashOperator
        DexBashOperator(task_id="t", budget=7, cwd={names["FOLDER"]!r}, env={{"S": {script!r}}}, append_env=True,
            bash_command='true || snowsql; {names["PYTHON"]} -c "$S"')
    """)["tasks"]["t"]
    assert (task["state"], [each.timeout <= 7 for each in dex.sent(WAIT)]) == ("success", [True, True])
    assert sorted(task["dex_ledger"]["query_ids"]) == sorted(each.query_id for each in dex.sent(WAIT))
    dex.assert_ledger_equals_meter()


def test_processes_that_never_use_snowflake_start_as_they_do_without_us(dex, run):
    dex.setenv(PYTHONPATH="/usr")
    task = run("""
        import subprocess
        assert subprocess.check_output(map(str, ["echo", 1])) == b"1\\n"
        process = subprocess.Popen("echo $A", -1, None, None, subprocess.PIPE, None, None, True, True, None, {b"A": b"2"})
        assert process.communicate()[0] == b"2\\n"
        assert subprocess.check_output("cd $PYTHONPATH/bin; pwd", shell=True) == b"/usr/bin\\n"
    """)
    assert (task["state"], "dex_ledger" in task) == ("success", False)


def test_a_child_can_rejoin_its_session_by_its_tokens(dex, run):
    body = f"""
        first = sf.connect(**own.login("key"))
        place = {{key: own.login()[key] for key in ("account", "host", "port", "platform_detection_timeout_seconds")}}
        sf.connect(**place, session_token=first.rest.token, master_token=first.rest.master_token).cursor().execute({WAIT!r})
    """
    assert (run(body, "PYTHON")["state"], [each.timeout <= 60 for each in dex.sent(WAIT)]) == (
        "success",
        [True],
    )


def test_the_os_modules_own_ways_to_start_a_python_are_gated(dex, run, names):
    task = run(f"""
        import os, shlex
        command = [{names["CONNECTOR_3"]!r}, own.__file__, {WAIT!r}, "token"]
        os.waitpid(os.posix_spawn(command[0], command, {names["BARE"]}), 0)
        os.environ["PYTHONPATH"] = "/nowhere"
        os.system(shlex.join(command))
    """)
    assert len(task["dex_ledger"]["query_ids"]) == len(dex.sent(WAIT)) == 2


def test_a_fork_that_outlives_its_task_cannot_log_in_again(dex, run, names):
    folder = Path(names["FOLDER"])
    run(
        f"""
import os, pathlib, time
folder, (ready, tell) = pathlib.Path({str(folder)!r}), os.pipe()
if not os.fork():
    try:
        sf.connect(**own.login("token"))
        os.write(tell, b".")
        os.closerange(0, 3)
        while not (folder / "go").exists():
            time.sleep(0.1)
        sf.connect(**own.login("token"))
        (folder / "said").write_text("It logged in.")
    except Exception as error:
        (folder / "said").write_text(str(error))
    os._exit(0)
os.read(ready, 1)
"""
    )
    (folder / "go").touch()
    assert "has ended" in until(lambda: (folder / "said").exists() and (folder / "said").read_text())


def test_a_child_that_outlives_its_task_is_told_so(dex, run, names):
    script = f"""
import own, pathlib, sys, time, snowflake.connector as sf
cursor = sf.connect(**own.login("token")).cursor()
print(flush=True)
while not pathlib.Path("go").exists():
    time.sleep(0.1)
try:
    cursor.execute({WAIT!r})
except sf.Error as error:
    pathlib.Path("said").write_text(str(error))
"""
    folder = Path(names["FOLDER"])
    run(
        f"import subprocess; subprocess.Popen([{names['PYTHON']!r}, '-c', {script!r}], cwd={str(folder)!r}, stdout=-1).stdout.readline()"
    )
    (folder / "go").touch()
    said = until(lambda: (folder / "said").exists() and (folder / "said").read_text())
    assert ("The Airflow task that started this process has ended" in said, dex.sent(WAIT)) == (True, [])


def test_a_child_that_imports_airflow_after_its_first_login_cannot_log_in_after_its_task(dex, run, names):
    script = """
import own, pathlib, time, snowflake.connector as sf
sf.connect(**own.login("token")).close()
print(flush=True)
first = sf.SnowflakeConnection.dex_log_in
import airflow
while not pathlib.Path("go").exists():
    time.sleep(0.1)
try:
    assert sf.SnowflakeConnection.dex_log_in is not first, "Airflow did not patch the connector again."
    sf.connect(**own.login("token"))
    said = "It logged in."
except Exception as error:
    said = str(error)
pathlib.Path("said").write_text(said)
"""
    folder = Path(names["FOLDER"])
    start = f"subprocess.Popen([sys.executable, '-c', {script!r}], cwd={str(folder)!r}, stdout=-1)"
    run(f"import subprocess; {start}.stdout.readline()")
    (folder / "go").touch()
    assert "has ended" in until(lambda: (folder / "said").exists() and (folder / "said").read_text(), 120)


def test_a_childs_refusal_that_the_task_ignores_is_in_its_summary(dex, run, names):
    dex.policy(budget={"run_ceiling": 1})
    task = run(
        f"import subprocess; subprocess.run([{names['CONNECTOR_3']!r}, own.__file__, {WAIT!r}, 'token'])"
    )
    assert (task["state"], "and the task went on: [budget_too_small]" in task["dex_summary"]) == (
        "success",
        True,
    )
