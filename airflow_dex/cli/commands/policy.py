"""`policy`, `mode` and `schema`. All three work with the ledger down."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from airflow_dex.cli import output
from airflow_dex.cli.command import CONFIG, CONNECTION, DEPLOYMENT, Command, argument, who
from airflow_dex.exceptions import DexRefusal

_CHANGES_SHOWN = 10


def policy(args: Namespace) -> int:
    from airflow_dex.cli.policy import in_force, live_policy
    from airflow_dex.core.policy.labels import RUN_TYPES
    from airflow_dex.integration.deployment import switching
    from airflow_dex.integration.task import settings
    from airflow_dex.tools.reports import in_force as describing

    if args.task and not args.dag:
        raise DexRefusal("bad_argument", "--task needs --dag. Add it.")
    if args.run_type not in RUN_TYPES:
        raise DexRefusal(
            "bad_argument", f"--run-type is {args.run_type!r:.60}. Use one of: {', '.join(RUN_TYPES)}."
        )
    now, live, database, history = time.time(), live_policy(args.config), None, []
    try:
        found = in_force(args)
        history = describing.history(database := settings.ledger().database, found) if found.version else []
    except DexRefusal as refusal:
        if not refusal.code.startswith("ledger_") or args.deployment:
            raise
        print(f"The earlier versions cannot be shown. {refusal}", file=sys.stderr)
        found, database = live.in_force(), None
    report = {**describing.summary(found, now), "history": history, "switches": []}
    if found.deployment == live.published.deployment:
        try:
            report["switches"] = switching.described(found)
        except DexRefusal as refusal:
            report["troubles"].append(refusal.message)
    if args.dag:
        labels = describing.labels_of(database, found, args.dag, args.task or "")
        labels = labels._replace(run_type=args.run_type)
        report["applies"] = describing.for_task(found, args.dag, args.conn_id, labels, now)
    if args.json:
        output.print_json(report)
    else:
        _print_policy(report)
    return 1 if report["troubles"] else 0


def _print_policy(report: dict[str, Any]) -> None:
    name, identity = report["name"], report["deployment"]
    names = identity if name in (None, "", identity) else f"{name}, whose identity is {identity}"
    rows = [("Deployment", names or "none: its work counts for every deployment on the ledger")]
    since = (
        f", since {output.utc(report['since'])} UTC"
        if report["since"]
        else ", which no DAG processor has published"
    )
    rows.append(("Version", f"{report['version'] or 'none'}{since}"))
    for each in report["files"]:
        commit = f", from {each['commit'][:12]}" if each["commit"] else ""
        rows.append(
            (
                "The deployment's file" if each["is_deployments"] else "A bundle's own file",
                each["name"] + commit,
            )
        )
    for heading, key in (
        ("Switched off", "switches"),
        ("Trouble", "troubles"),
        ("No effect", "without_effect"),
    ):
        rows += [(heading, each) for each in report[key]]
    output.print_table(["In force", ""], rows)
    if "applies" in report:
        print()
        output.print_table(["Key", "Value", "From"], (list(row.values()) for row in report["applies"]))
    elif report["history"]:
        print()
        output.print_table(
            [">Version", "Since (UTC)", "Change"],
            (row for each in report["history"] for row in _version_rows(each)),
        )


def _version_rows(version: dict[str, Any]) -> list[tuple[Any, ...]]:
    changes = version["changes"][:_CHANGES_SHOWN] or ["Only comments or a notifier's arguments"]
    if (more := len(version["changes"]) - _CHANGES_SHOWN) > 0:
        changes.append(f"and {more:,} more, which --json lists")
    first, *others = changes
    return [(version["version"], output.utc(version["since"]), first), *((" ", " ", each) for each in others)]


def mode(args: Namespace) -> int:
    from airflow_dex.cli.policy import live_policy
    from airflow_dex.integration.deployment import switching

    found, dags = live_policy(None).as_far_as_known(), " ".join(args.dags or ()).replace(",", " ").split()
    if args.dags and not dags:
        raise DexRefusal("bad_argument", "--dags names no DAG. Give a pattern, or leave it out to mean all.")
    if args.mode == "observe" and not (args.lasts and args.why):
        raise DexRefusal(
            "bad_argument", 'The switch needs a time and a reason. Add them: --for 2h --why "...".'
        )
    if args.mode != "observe" and (args.lasts or args.why or (args.dags and not args.mode)):
        raise DexRefusal(
            "bad_argument", "--for and --why go with `mode observe`, and --dags with either mode."
        )
    if args.mode == "observe":
        switching.turn_off(found, args.lasts, args.why, who(args), dags)
    elif args.mode == "enforce":
        ended = [f"The switch for {each.whom} is ended." for each in switching.turn_on(dags, who(args))]
        none_ended = "No switch was on for just those DAGs." if dags else "No switch was on."
        print("\n".join(ended) or none_ended, file=sys.stderr)
    if args.json:
        output.print_json(
            [
                each.model_dump(mode="json", include={"who", "why", "dags", "since", "until"})
                for each in switching.present(found)
            ]
        )
    else:
        print(
            "\n".join(map(output.one_line, switching.described(found)))
            or "No switch is on now, so the policy decides."
        )
    sys.stdout.flush()  # The rest may wait for a ledger that is down.
    if args.mode:
        switching.catch_up_alone(found)
    return 0


def schema(args: Namespace) -> int:
    print((Path(__file__).parents[2] / "dex.schema.json").read_text(encoding="utf-8"), end="")
    return 0


_POLICY = (
    argument("--dag", metavar="ID", help="Show what applies to this DAG."),
    argument("--task", metavar="ID", help="With --dag: to this task of it."),
    argument(
        "--run-type",
        default="scheduled",
        metavar="TYPE",
        help="With --dag. By default, scheduled.",
    ),
    DEPLOYMENT,
    CONFIG,
    CONNECTION,
)
_MODE = (
    argument(
        "mode",
        nargs="?",
        choices=("observe", "enforce"),
        help="`observe` switches the budgets off, and `enforce` ends that. With neither, the switch is only shown.",
    ),
    argument("--for", dest="lasts", metavar="TIME", help="For how long, such as 2h."),
    argument("--why", help="The reason, for the alert and the ledger."),
    argument("--dags", nargs="+", metavar="PATTERN", help="Only for these DAGs. By default, for all."),
)
COMMANDS = [
    Command("policy", "Show the policy in force, what changed, and what applies to a task.", policy, _POLICY),
    Command("mode", "Switch the budgets off for a time, or on again.", mode, _MODE),
    Command("schema", "Print the JSON Schema of the policy file, for an editor.", schema),
]
