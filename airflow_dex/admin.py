"""A DAG that runs the commands from a form, for an Airflow that gives no shell."""

from __future__ import annotations

import io
import logging
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from airflow.providers.common.compat.sdk import AirflowFailException
from airflow.sdk import DAG, BaseOperator, Param

log = logging.getLogger(__name__)

_FIELDS = {
    "budget": "top-up, withdraw: the budget's name as `status` shows it, such as budget.session_ceiling.",
    "amount": "top-up, withdraw: such as 30m or 2 credits. Empty withdraws all that is unspent.",
    "why": "top-up, withdraw, mode observe: the reason, for the ledger.",
    "for": "mode observe: for how long, such as 2h.",
    "dag": "status, top-up, withdraw, policy: a DAG's id. mode: patterns of DAGs, with spaces between them.",
    "run": "status, top-up, withdraw: with a DAG, a run's id, for budget.run_ceiling or only_run.",
    "task": "policy: with a DAG, a task's id.",
    "by": "report: dag, team, model, warehouse or deployment.",
    "since": "report, replay: a UTC date, or an age such as 30d.",
    "until": "report: a UTC date, which is left out.",
    "policy": "replay: the text of a policy. Empty replays the one in force.",
}
_TAKES = {
    "status": ("dag", "run"),
    "top-up": ("why", "dag", "run", "only_run", "confirm", "budget", "amount"),
    "withdraw": ("why", "dag", "run", "only_run", "budget", "amount"),
    "report": ("by", "since", "until"),
    "replay": ("since",),
    "doctor": (),
    "policy": ("dag", "task"),
    "mode observe": ("for", "why", "dag"),
    "mode enforce": ("dag",),
}
"""By command, the fields that it reads. It leaves the others alone, since the form keeps earlier runs' values."""


def admin_dag(dag_id: str = "dex_admin", **arguments: Any) -> DAG:
    """Return a DAG whose form runs one command. Whoever may trigger it can top up any budget, or switch them all off.

    Other arguments go to the DAG, such as ``access_control``.

    :param dag_id: The DAG's id.
    """
    params = {
        "command": Param(
            "status", type="string", enum=list(_TAKES), description="Its result is in the task's log."
        ),
        **{name: Param(None, type=["null", "string"], description=words) for name, words in _FIELDS.items()},
        "only_run": Param(
            False, type="boolean", description="top-up, withdraw: with a run, only that run may spend it."
        ),
        "confirm": Param(
            False, type="boolean", description="top-up: add even more than the budget's own limit."
        ),
    }
    params["policy"] = Param(None, type=["null", "string"], format="multiline", description=_FIELDS["policy"])
    usual = {
        "description": "Snowflake budgets: status, top-ups, reports and the switch",
        "is_paused_upon_creation": False,
    }
    with DAG(dag_id, schedule=None, params=params, **usual | arguments) as dag:  # type: ignore[arg-type]
        _Command(task_id="command", retries=0)
    return dag


class _Command(BaseOperator):
    def execute(self, context: Any) -> None:
        from airflow_dex.cli.main import parser

        form, printed = context["params"], io.StringIO()
        with redirect_stdout(printed), redirect_stderr(printed):
            try:
                args = parser().parse_args(_words(form))
                args.text = form.get("policy")
                args.who = context["dag_run"].triggering_user_name or f"the run {context['run_id']}"
                status = args.command(args)
            except SystemExit:  # The parser has said which field is wrong.
                status = 1
        log.info("airflow-dex %s\n%s", form["command"], printed.getvalue())
        context["ti"].xcom_push(key="output", value=printed.getvalue())
        if status:
            raise AirflowFailException(
                f"airflow-dex {form['command']} did not pass. Its output, above, says why."
            )


def _words(form: Mapping[str, Any]) -> list[str]:
    """A field's text never becomes an option."""
    options, positional = form["command"].split(), []
    for name in _TAKES[form["command"]]:
        value = form.get(name)
        if not (value := value.strip() if isinstance(value, str) else value):
            continue
        if name in ("budget", "amount"):
            positional.append(value)
        elif name == "dag" and options[0] == "mode":
            options.append(f"--dags={value}")
        else:
            options.append(f"--{name.replace('_', '-')}" if value is True else f"--{name}={value}")
    return [*options, "--", *positional] if positional else options
