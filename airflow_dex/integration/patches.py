"""Every patch of another library, and every private or undocumented name of one, that airflow-dex relies on.

A group is checked when its patch is installed or it is first needed. docs/reference/patches.md comes from here:

    python -m docgen
"""

from __future__ import annotations

import re
from functools import cache
from typing import Literal, NamedTuple

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration import names, preloading, version_compat

Group = Literal[
    "task start",
    "task context",
    "Variables",
    "publisher",
    "hook",
    "stock hook",
    "connector",
    "SQL API",
    "stock SQL API",
    "Cosmos",
    "Cosmos on the worker",
    "Docker",
    "Kubernetes",
    "proxy",
    "OpenLineage",
    "unchecked",
]
_LIBRARIES = {
    "airflow.sdk": "apache-airflow-task-sdk",
    "airflow": "apache-airflow-core",
    "cosmos": "astronomer-cosmos",
    "dbt.adapters": "dbt-snowflake",
    "dbt.task": "dbt-core",
    "snowflake": "snowflake-connector-python",
}


class Seam(NamedTuple):
    where: str
    """The names' owner: `module`, or `module:Class`."""
    names: tuple[str, ...]
    """The names. `f(a, b)` is a function that must take the parameters `a` and `b`."""
    use: Literal["patched", "patched on import", "overridden", "read"]
    """How the names are used. A patch on import waits for that very module, so the class must be defined there."""
    why: str
    applies: bool = True
    """False where the installed version lacks the names, and airflow-dex does without them."""

    @property
    def library(self) -> str:
        """The name of the distribution that has the module."""
        module = self.where.partition(":")[0]
        if provider := re.match(r"airflow\.providers\.((?:cncf\.|common\.)?\w+)", module):
            return f"apache-airflow-providers-{provider[1].replace('.', '-')}"
        return next(name for package, name in _LIBRARIES.items() if module.startswith(package))


RUNNER = "airflow.sdk.execution_time.task_runner"
MANAGER = "airflow.dag_processing.manager"
_HOOK = "airflow.providers.snowflake.hooks.snowflake:SnowflakeHook"
_API_HOOK = f"{version_compat.SQL_API_HOOK_MODULE}:SnowflakeSqlApiHook"
_API_OPERATOR = "airflow.providers.snowflake.operators.snowflake:SnowflakeSqlApiOperator"
_CONNECTION = "snowflake.connector.connection:SnowflakeConnection"
WAYS_IN = (
    "get_conn",
    "get_sqlalchemy_engine",
    "get_df",
    "get_df_by_chunks",
    "get_uri",
    "get_snowpark_session",
)
LINEAGE = "get_openlineage_database_specific_lineage"

SEAMS: dict[Group, tuple[Seam, ...]] = {
    "task start": (
        Seam(
            f"{RUNNER}:RuntimeTaskInstance",
            ("render_templates",),
            "patched on import",
            "Adopts a stock task as it starts. A listener cannot: with any listener, Airflow refuses to import a "
            "DAG that has `end_from_trigger=True`.",
        ),
        Seam(
            RUNNER,
            ("_execute_task",),
            "patched on import",
            "Under `gate_all`, follows the task's processes and its deferral, and fails it with the refusal behind its "
            "error. While it runs, `subprocess.Popen` and the functions of `os` that start a program are patched too.",
        ),
    ),
    "task context": (
        Seam(
            f"{RUNNER}:RuntimeTaskInstance",
            ("_ti_context_from_server", "bundle_instance", "get_first_reschedule_date"),
            "read",
            "Keeps one budget across a deferral or a reschedule, dates a wait for budget, and finds the policy file. "
            "Listeners are told neither.",
        ),
        Seam(
            "airflow.sdk.api.datamodels._generated:TIRunContext",
            ("next_method", "task_reschedule_count", "dag_run"),
            "read",
            "Tells whether a try resumes, and in which method, and the run's type and team.",
        ),
        Seam(
            "airflow.sdk:BaseOperator",
            ("on_kill", "post_execute"),
            "patched",
            "On the running task only: stops and settles it. The class also gains `dex_answered`, in which any "
            "task resumes after an approval.",
        ),
        Seam(version_compat.STATS, ("incr", "gauge"), "read", "Sends the metrics."),
        Seam(
            "airflow.sdk.exceptions",
            ("TaskAwaitingInput",),
            "read",
            "Parks a task on an approval, from Airflow 3.3. `common.compat` lacks it.",
            applies=version_compat.HAS_APPROVALS,
        ),
    ),
    "Variables": (
        Seam(
            "airflow.sdk.execution_time.comms",
            ("GetVariable", "VariableResult", "PutVariable", "DeleteVariable"),
            "read",
            "Reads the policy in force and the switch. `Variable.get` reports an error as a missing Variable.",
        ),
    ),
    "publisher": (
        Seam(
            f"{MANAGER}:DagFileProcessorManager",
            ("_refresh_dag_bundles",),
            "patched on import",
            "Publishes the policy. Only the DAG processor always sees each bundle's latest files, and an edit of "
            "`dex.yml` alone has no DAG parsed.",
        ),
        Seam(
            f"{MANAGER}:DagFileProcessorManager",
            ("_dag_bundles", "_bundle_versions"),
            "read",
            "Finds each bundle's folder and version.",
        ),
    ),
    "hook": (
        Seam(_HOOK, (*WAYS_IN, LINEAGE), "overridden", "`DexSnowflakeHook` gates each way in."),
        Seam(
            _HOOK,
            ("_get_conn_params", "_get_field", "_conn_params_to_sqlalchemy_uri"),
            "read",
            "Logs in with the arguments that the stock hook would use.",
        ),
    ),
    "stock hook": (
        Seam(
            _HOOK,
            (*WAYS_IN, LINEAGE),
            "patched on import",
            "`gate_all` gates each way in. No listener sees a statement.",
        ),
    ),
    "connector": (
        Seam(
            _CONNECTION,
            ("__init__",),
            "patched on import",
            "`gate_all` catches each login here, in a task and in each Python that it starts.",
        ),
        Seam(
            _CONNECTION,
            ("cmd_query(sql, sequence_counter, request_id, statement_params, _no_results)", "close"),
            "patched",
            "On gated connections only: every cursor's requests pass here.",
        ),
        Seam(
            _CONNECTION,
            ("_next_sequence_counter",),
            "read",
            "Numbers the gate's own statements in the task's session.",
        ),
    ),
    "SQL API": (
        Seam(
            _API_HOOK,
            (
                "execute_query",
                "_make_api_call_with_retries(method, url, headers, params, json)",
                "_make_api_call_with_retries_async",
                "_should_raise_for_status",
                "_process_response",
            ),
            "overridden",
            "Puts the timeout and the warehouse in each request, and never sends one twice.",
        ),
        Seam(
            _API_HOOK,
            ("_get_static_conn_params", "_should_retry_on_error", "retry_config", "http_request_kwargs"),
            "read",
            "Keeps the connection's address and the stock retries.",
        ),
        Seam(_API_OPERATOR, ("_hook",), "overridden", "Gives the operator the gated hook."),
    ),
    "stock SQL API": (
        Seam(
            _API_OPERATOR,
            ("execute", "deferrable", "get_openlineage_facets_on_start"),
            "patched",
            "For the running task only: `gate_all` makes it behave as `DexSnowflakeSqlApiOperator`. Where the "
            "provider has them, it replaces `execute_resumable` too, and reads `timeout`, `durable` and "
            "`cancel_on_kill`.",
        ),
        Seam(
            _API_HOOK,
            ("execute_query",),
            "patched on import",
            "Gates a task that calls the hook by itself.",
        ),
    ),
    "Cosmos": (
        Seam(
            "cosmos.operators.base:AbstractDbtBase",
            ("execute", "build_cmd"),
            "patched",
            "Gates a container, and refuses a mode that cannot be gated. Cosmos's `callback` misses timeouts.",
        ),
        Seam(
            "cosmos.operators.local:AbstractDbtLocalBase",
            (
                "run_command(cmd, env, context)",
                "run_subprocess(command, env, cwd)",
                "run_dbt_runner(command, env, cwd)",
            ),
            "patched",
            "Serves the proxy for as long as dbt runs on the worker, and learns where its project is.",
        ),
        Seam(
            "cosmos.operators._watcher.base:BaseConsumerSensor",
            ("poke", "execute_complete"),
            "patched",
            "Shows each node's figures on its WATCHER task.",
        ),
        Seam(
            "cosmos.profiles.snowflake.base:SnowflakeBaseProfileMapping",
            ("profile", "mock_profile"),
            "overridden",
            "Writes a profile without a credential.",
        ),
    ),
    "Cosmos on the worker": (
        Seam(
            "cosmos.operators.watcher:DbtProducerWatcherOperator",
            ("_make_parse_callable",),
            "patched",
            "On the running task only: learns of each node's end before its consumer does.",
        ),
        Seam(
            "cosmos.operators._watcher.base:BaseConsumerSensor",
            ("_fallback_to_non_watcher_run",),
            "read",
            "A consumer builds its node itself, once the refused node that it waited for has been built.",
        ),
        Seam(
            "cosmos.operators.virtualenv",
            ("DbtVirtualenvBaseOperator",),
            "read",
            "An operator's execution mode is told from its module's name.",
        ),
        Seam(
            "cosmos.operators.watcher:DbtProducerWatcherOperator",
            ("tests_per_model",),
            "read",
            "Finds the task that shows a test.",
        ),
        Seam(
            "cosmos.operators._watcher.base:BaseConsumerSensor",
            ("producer_task_id", "model_unique_id", "is_test_sensor"),
            "read",
            "Finds the task that shows a node.",
        ),
        Seam(
            "cosmos.operators._watcher.state",
            ("safe_xcom_push", "is_dbt_node_status_terminal", "DBT_SUCCESS_STATUSES"),
            "read",
            "Pushes a node's figures under the lock that Cosmos's own threads take.",
        ),
    ),
    "Docker": (
        Seam(
            "airflow.providers.docker.operators.docker:DockerOperator",
            ("_run_image_with_mounts", "cli"),
            "patched",
            "On the running task only: keeps the container's log, and passes the login on its standard input.",
        ),
    ),
    "Kubernetes": (
        Seam(
            "airflow.providers.cncf.kubernetes.operators.pod:KubernetesPodOperator",
            (
                "await_pod_completion(pod)",
                "get_or_create_pod(pod_request_obj)",
                "deferrable",
                "reattach_on_restart",
                "log_pod_spec_on_failure",
                "pod_request_obj",
            ),
            "patched",
            "On the running task only: reads the pod's log before it is deleted, and makes a Secret for the login.",
        ),
        Seam(
            "airflow.providers.cncf.kubernetes.utils.pod_manager:PodManager",
            ("read_pod_logs(tail_lines, follow)",),
            "read",
            "Reads the outcome that the container prints.",
        ),
    ),
    "proxy": (
        Seam(
            _CONNECTION,
            ("rest", "_session_parameters", "_next_sequence_counter"),
            "read",
            "Tells a client its session's parameters, and numbers its requests.",
        ),
        Seam(
            _CONNECTION,
            ("_authenticate(auth_instance)",),
            "overridden",
            "Adds a client's CLIENT_CAPABILITIES to the login, through the authenticator's `update_body`.",
        ),
        Seam(
            "snowflake.connector.network:SnowflakeRestful",
            (
                "request(client, _no_results, _include_retry_params)",
                "use_session",
                "session_manager",
                "server_url",
                "token",
                "close",
            ),
            "read",
            "Sends a client's requests on, with the connector's own certificate checks, retries and token renewal.",
        ),
    ),
    "OpenLineage": (
        Seam(
            "airflow.providers.openlineage.sqlparser:SQLParser",
            ("generate_openlineage_metadata_from_sql(database_info, use_connection)",),
            "patched on import",
            "Stops the look-ups that would wake the warehouse after a stock task.",
        ),
    ),
    "unchecked": (
        Seam(
            "airflow.sdk:BaseHook",
            ("get_connection",),
            "patched",
            "Checks `gate_all`'s groups when a Snowflake hook asks for its credential, whatever that hook is now "
            "called. It is public, and without it no DAG is imported.",
        ),
        Seam(
            "airflow.sdk.execution_time.comms",
            ("CreateHITLDetailPayload",),
            "read",
            "Shows an approval from inside any operator. `common.compat` lacks it.",
        ),
        Seam(
            "airflow.sdk.execution_time.comms",
            ("GetVariable", "PutVariable", "DeleteVariable", "VariableResult", "ErrorResponse"),
            "read",
            "Before Airflow 3.3, keeps a SQL API request for a retry. `Variable.get` reports an error as not found.",
        ),
        Seam(
            f"{preloading.SUPERVISOR}:WatchedSubprocess",
            ("start",),
            "patched on import",
            "A worker loads the gate when this forks its second task. Without it, each task takes 0.1 s longer.",
        ),
        Seam(
            preloading.SUPERVISOR,
            ("block_orm_access",),
            "read",
            "After this, a task's new process can import Airflow only with `PYTHON_OPERATORS_VIRTUAL_ENV_MODE`. So a "
            "task that has the hook sets that variable.",
        ),
        Seam(RUNNER, ("SUPERVISOR_COMMS",), "read", "Sends those messages, and reads the answers."),
        Seam(
            f"{RUNNER}:RuntimeTaskInstance",
            ("get_task_states(dag_id, map_index, task_ids, run_ids)",),
            "read",
            "Before Airflow 3.3, tells a trigger whether its task was cleared or marked.",
        ),
        Seam(
            "airflow.providers.snowflake.operators.snowflake",
            ("SnowflakeSqlApiHook",),
            "read",
            "Imports the hook, whose own module was renamed in 6.20.",
        ),
        Seam(
            version_compat.DEFERRAL_ERRORS_MODULE,
            ("TaskDeferralError", "TaskDeferralTimeout", "AirflowRescheduleException"),
            "read",
            "Settles a request whose deferral failed, and makes a task wait for budget. `common.compat` lacks them.",
        ),
        Seam(
            "airflow.sdk.definitions.mappedoperator:MappedOperator",
            ("operator_class", "partial_kwargs", "prepare_for_execution"),
            "read",
            "Tells what a mapped task will be.",
        ),
        Seam(
            "airflow.api_fastapi.core_api.security",
            ("GetUserDep", "get_user"),
            "read",
            "Tells who is looking at the spend pages.",
        ),
        Seam(
            "airflow.api_fastapi.core_api.datamodels.plugins",
            ("PluginResponse", "PluginCollectionResponse"),
            "read",
            "Lists the spend pages' tabs for a user who may not list plugins.",
        ),
        Seam("airflow.api_fastapi.app", ("get_auth_manager",), "read", "Asks which DAGs that user may see."),
        Seam("airflow.models.dag", ("DagModel",), "read", "Lists the DAGs to ask about."),
        Seam("airflow.models.dagrun", ("DagRun",), "read", "Tells a run's state, and a DAG's latest runs."),
        Seam("airflow.models.taskinstance", ("TaskInstance",), "read", "Tells the states of a run's tasks."),
        Seam("airflow.models.serialized_dag", ("SerializedDagModel",), "read", "Lists a task group's tasks."),
        Seam("airflow.models.xcom", ("XComModel",), "read", "Reads a rehearsal's results."),
        Seam(
            "airflow.configuration",
            ("ensure_secrets_loaded(default_backends)",),
            "read",
            "Lets a command and the pages find the ledger in the workers' secrets backend.",
        ),
        Seam("airflow.utils.db", ("initdb",), "read", "Makes a rehearsal's database."),
        Seam(
            "airflow.utils.session",
            ("create_session",),
            "read",
            "Opens Airflow's database for the pages and rehearsals.",
        ),
        Seam(version_compat.DAG_BAG_MODULE, ("DagBag",), "read", "Parses DAGs for `ungated` and the demo."),
        Seam(
            "airflow.providers.common.sql.operators.sql:SQLExecuteQueryOperator",
            ("_hook",),
            "read",
            "Hands the task's gate to the hook, and the hook to OpenLineage.",
        ),
        Seam(
            "airflow.providers.common.sql.triggers.sql:SQLExecuteQueryTrigger",
            ("get_hook",),
            "patched",
            "On the trigger of a gated task only: gives it a gated hook. The task resumes in `dex_resumed`, which "
            "`BaseOperator` gains.",
        ),
        Seam(
            _HOOK,
            ("_get_openlineage_authority", "dialect_name"),
            "patched",
            "The stock ones call `get_uri`, which would start the proxy.",
        ),
        Seam(
            "airflow.providers.snowflake.utils.openlineage",
            ("emit_openlineage_events_for_snowflake_queries", "fix_snowflake_sqlalchemy_uri"),
            "read",
            "Emits lineage without reading the query history.",
        ),
        Seam(
            "airflow.providers.openlineage.sqlparser",
            ("get_openlineage_facets_with_sql(use_connection)",),
            "read",
            "Takes lineage from the SQL alone. `common.compat`'s fallback has no `use_connection`.",
        ),
        Seam(
            _CONNECTION,
            ("_get_query_status",),
            "read",
            "Learns when a query ended. Without it, the gate charges what it saw for itself.",
        ),
        Seam(
            "snowflake.connector.network:SnowflakeRestful",
            ("delete_session",),
            "read",
            "Ends a session in the self-test.",
        ),
        Seam(
            "snowflake.connector.config_manager",
            ("CONFIG_MANAGER",),
            "read",
            "Finds the user's `connections.toml` for the command line.",
        ),
        Seam(
            "cosmos.dbt.selector",
            ("select_nodes", "YamlSelectors"),
            "read",
            "Selects nodes for the dbt tools as Cosmos would.",
        ),
        Seam("cosmos.dbt.graph", ("DbtNode",), "read", "The nodes to select from."),
        Seam(
            "dbt.adapters.snowflake.connections:SnowflakeCredentials",
            ("connection_info",),
            "patched",
            "Hides the proxy's port from partial parsing. Without it, dbt parses the whole project in each task.",
        ),
        Seam(
            "dbt.task.runnable:GraphRunnableTask",
            ("call_runner",),
            "patched",
            "Tells the proxy each node's result. Without it, the proxy reads run_results.json, or keeps the old table.",
        ),
    ),
}


def missing(*groups: Group) -> DexRefusal | None:
    """The refusal for the first name in the groups that is gone. Only the groups' own modules are imported."""
    fault = next(filter(None, map(_fault, groups)), None)
    return DexRefusal("not_gated", fault) if fault else None


def require(*groups: Group) -> None:
    if refusal := missing(*groups):
        raise refusal


@cache
def _fault(group: Group) -> str | None:
    faults = (
        names.missing(seam.library, seam.where, seam.names, defined_there=seam.use == "patched on import")
        for seam in SEAMS[group]
        if seam.applies
    )
    return next(filter(None, faults), None)


def as_markdown() -> str:
    lines = ["| Group | Library | Where | Names | Use | Why |", "|---|---|---|---|---|---|"]
    for group, seams in SEAMS.items():
        for seam in seams:
            listed = ", ".join(f"`{name}`" for name in seam.names)
            lines.append(
                f"| {group} | {seam.library} | `{seam.where}` | {listed} | {seam.use} | {seam.why} |"
            )
    return "\n".join(lines)
