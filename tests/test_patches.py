"""The table of patches is true and complete, and our own hooks and operators refuse when a name in it is gone."""

import ast
import sys
from importlib import import_module, metadata

import pytest

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import names, patches
from airflow_dex.integration.version_compat import SQL_API_HOOK_MODULE
from tests.support import ROOT

SEAMS = [seam for group in patches.SEAMS.values() for seam in group if seam.applies]


@pytest.mark.parametrize("seam", SEAMS, ids=lambda seam: f"{seam.where}.{seam.names[0]}")
def test_every_name_exists_in_its_library(seam):
    on_import = seam.use == "patched on import"
    assert names.missing(seam.library, seam.where, seam.names, defined_there=on_import) is None
    file = import_module(seam.where.partition(":")[0]).__file__
    assert any(file.endswith(str(path)) for path in metadata.files(seam.library))


def test_every_private_attribute_of_another_library_is_in_the_table():
    used, own = set(), {"_asdict", "_fields", "_replace"}
    for path in (ROOT / "airflow_dex").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute):
                is_set_on_self = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
                (own if is_set_on_self else used).add(node.attr)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                own.add(node.name)
            elif isinstance(node, ast.AnnAssign):
                own.add(ast.unparse(node.target))
    private = {name for name in used - own if name.startswith("_") and not name.startswith(("__", "_dex_"))}
    assert private <= {name.partition("(")[0] for seam in SEAMS for name in seam.names}


@pytest.mark.parametrize(
    ("where", "name", "fault"),
    [
        ("wrapt.gone", "x", "has no module wrapt.gone"),
        ("wrapt:Gone", "x", "has no wrapt.Gone,"),
        ("wrapt", "gone", "has no wrapt.gone,"),
        ("wrapt.importer:ImportHookFinder", "gone", "has no wrapt.importer.ImportHookFinder.gone,"),
        ("wrapt", "when_imported(name, gone)", "has no wrapt.when_imported(name, gone),"),
        ("wrapt", "when_imported(name)", None),
        ("json", "dumps(anything)", None),
        ("wrapt.importer:ImportHookFinder", "in_progress", None),
    ],
)
def test_the_message_has_the_name_the_version_and_the_fix(where, name, fault):
    message = names.missing("wrapt", where, [name])
    if fault:
        assert message.startswith(f"wrapt {metadata.version('wrapt')} {fault}")
        assert message.endswith(
            "Install a version of wrapt that airflow-dex supports, or upgrade airflow-dex."
        )
    else:
        assert message is None


def test_a_library_that_is_not_installed_is_no_fault():
    assert names.missing("not-installed", "not_installed.hooks:Hook", ["run"]) is None


@pytest.fixture
def hide(monkeypatch):
    def hide(where, name):
        module, _, kind = where.partition(":")
        monkeypatch.delattr(getattr(import_module(module), kind), name)
        patches._fault.cache_clear()

    yield hide
    patches._fault.cache_clear()


@pytest.mark.parametrize(
    ("where", "name"),
    [
        ("snowflake.connector.connection:SnowflakeConnection", "cmd_query"),
        ("airflow.providers.snowflake.hooks.snowflake:SnowflakeHook", "_get_conn_params"),
        ("airflow.providers.snowflake.hooks.snowflake:SnowflakeHook", "get_snowpark_session"),
    ],
)
def test_our_hook_refuses_before_it_logs_in(dex, hide, where, name):
    hide(where, name)
    with pytest.raises(DexRefusal, match=f"not_gated.*{name}"):
        dex.hook().run("select 1")
    assert not dex.sandbox.logins()


OWN_COSMOS = """
from cosmos.operators.{module} import {kind}
from airflow_dex.cosmos import DexProfileConfig

profile = DexProfileConfig("small", "prod", profiles_yml_filepath="PROFILES")
{kind}(task_id="t", project_dir="/project", profile_config=profile, {more})
"""


def run(dex, body):
    (profiles := dex.folder / "profiles.yml").write_text("small: {outputs: {prod: {type: snowflake}}}")
    return dex.run(body.replace("PROFILES", str(profiles)), retries=1)["tasks"]["t"]


@pytest.mark.parametrize(
    ("where", "name", "body"),
    [
        (
            f"{SQL_API_HOOK_MODULE}:SnowflakeSqlApiHook",
            "_make_api_call_with_retries",
            "from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator as Api\nApi(task_id='t', sql='select 1')",
        ),
        (
            "snowflake.connector.network:SnowflakeRestful",
            "use_session",
            "from airflow_dex.operators.bash import DexBashOperator\nDexBashOperator(task_id='t', bash_command='true')",
        ),
    ],
    ids=["SQL API", "proxy"],
)
def test_our_operators_refuse_for_good(dex, hide, where, name, body):
    hide(where, name)
    task = run(dex, body)
    assert (task["state"], task["tries"], task["dex_ledger"]["code"]) == ("failed", 1, "not_gated")
    assert name in task["dex_ledger"]["message"]
    assert not dex.sandbox.logins()


@pytest.mark.parametrize(
    ("module", "kind", "hidden"),
    [
        (
            "docker",
            "DbtRunDockerOperator",
            "airflow.providers.docker.operators.docker:DockerOperator._run_image_with_mounts",
        ),
        (
            "kubernetes",
            "DbtRunKubernetesOperator",
            "airflow.providers.cncf.kubernetes.operators.pod:KubernetesPodOperator.await_pod_completion",
        ),
    ],
)
def test_a_container_is_refused_before_it_starts(dex, hide, monkeypatch, module, kind, hidden):
    where, _, name = hidden.rpartition(".")
    monkeypatch.setattr(getattr(import_module(f"cosmos.operators.{module}"), kind), "build_and_run_cmd", None)
    hide(where, name)
    task = run(dex, OWN_COSMOS.format(module=module, kind=kind, more="image='dbt'"))
    assert (task["state"], task["tries"], task["dex_ledger"]["code"]) == ("failed", 1, "not_gated")
    assert name in task["dex_ledger"]["message"]


def test_a_dag_file_that_gates_cosmos_fails_to_import(hide, monkeypatch):
    from airflow_dex.integration.cosmos import wrapping

    monkeypatch.setattr(wrapping, "install", wrapping.install.__wrapped__)
    monkeypatch.delitem(sys.modules, "airflow_dex.cosmos", raising=False)
    hide("cosmos.operators.local:AbstractDbtLocalBase", "run_command")
    with pytest.raises(DexRefusal, match=r"not_gated.*astronomer-cosmos 1\..*run_command"):
        import_module("airflow_dex.cosmos")
