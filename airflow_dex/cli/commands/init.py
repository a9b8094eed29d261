"""`init` writes a policy or a dbt project, and `setup-sql` prints the SQL that prepares Snowflake."""

from __future__ import annotations

from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from airflow_dex.cli import output, spans
from airflow_dex.cli.command import CONFIG, CONNECTION, Command, argument
from airflow_dex.exceptions import DexRefusal


def init(args: Namespace) -> int:
    is_dbt = args.dbt is not False
    for key in ("warehouse", "output", "set_aside") if is_dbt else ("layered_schemas", "dag_file"):
        if getattr(args, key):
            fix = (
                "is for writing a policy. Run that without --dbt first" if is_dbt else "needs --dbt. Add that"
            )
            raise DexRefusal("bad_argument", f"--{key.replace('_', '-')} {fix}.")
    if not is_dbt:
        return _init_policy(args)
    from airflow_dex.cli.scaffolding import init_dbt

    return init_dbt(args)


def _init_policy(args: Namespace) -> int:
    from airflow_dex.cli.policy import live_policy
    from airflow_dex.core.gate.refusals import acceleration_off
    from airflow_dex.core.policy import file
    from airflow_dex.integration.task import paths, settings
    from airflow_dex.tools.replay.first_policy import first_policy

    source, present = args.config or paths.policy_path(), b""
    path = args.output or source
    if source.exists() and not path.exists():
        file.parse(present := file.content_of(source), source)
    database, in_force = settings.ledger().database, live_policy(None).as_far_as_known()
    tags = [tag.strip() for each in args.set_aside or () for tag in each.split(",") if tag.strip()]
    text, seen, observed = first_policy(
        database, args.since, path, present, args.warehouse, in_force=in_force, set_aside_for=tags
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(source.stat().st_mode & 0o666 if present else 0o666, exist_ok=False)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise DexRefusal(
            "bad_argument",
            f"{path} cannot be created ({error.strerror}), and no policy is ever overwritten. "
            "Name a new file with --output, and put that in its place when you have read it.",
        ) from None
    shown = None if "notify" in text else text  # A notifier's arguments may hold a token.
    left = [
        {"dag_id": dag_id, "task_id": task_id, "code": cause.code, "message": cause.message}
        for cause in observed
        for dag_id, task_id in cause.tasks
    ]
    if args.json:
        output.print_json({"path": path, "seen": seen, "policy": shown, "only_observed": left})
        return 0
    print(f"Wrote {path}:\n\n{shown}" if shown else f"Wrote {path}.\n", end="")
    if not seen:
        print(f"\nThe ledger has no task since {output.utc(args.since)} UTC, so no limit was worked out.")
    for note in seen["notes"] if seen else ():
        print(f"\n{output.one_line(note)}")
    for name in seen["accelerated"] if seen else ():
        off = output.one_line(acceleration_off(name))
        print(f"\nNo budget caps query acceleration, and it had to be allowed. To be rid of it, run: {off}")
    if left:
        print("\nThese tasks are left in observe mode:")
        output.print_table(["DAG", "Task", "Code", "Why"], (list(task.values()) for task in left))
    return 0


def setup_sql(args: Namespace) -> int:
    from airflow_dex.cli.policy import policies_of_any_connection
    from airflow_dex.tools.reports.setup_sql import steps

    sections = [policy.snowflake for policy in policies_of_any_connection(args.config)]
    warehouse = args.warehouse or sections[0].warehouse or "TRANSFORMING_XS"
    found = steps(sections, warehouse, args.role, args.user, args.monthly_credits)
    if args.json:
        output.print_json([vars(step) for step in found])
    else:
        print("\n\n".join("\n".join([f"-- {s.why}", *(f"{sql};" for sql in s.statements)]) for s in found))
    return 0


def _name(written: str) -> str:
    from airflow_dex.guard import parse_name

    try:
        [name] = parse_name(written)
    except ValueError:
        raise ArgumentTypeError(
            f"{written!r} is not one name. Put an unusual one in double quotes."
        ) from None
    return name


_INIT = (
    argument("--warehouse", type=_name, help="The one to pin. By default, the present pin, or the busiest."),
    argument("--output", type=Path, metavar="FILE", help="By default, where Airflow looks for the policy."),
    argument(
        "--set-aside",
        nargs="+",
        metavar="TAG",
        help="Keep a part of the day's budget for the DAGs with each tag.",
    ),
    spans.since("30d"),
    argument(
        "--dbt",
        nargs="?",
        default=False,  # A bare --dbt gives None. Airflow's Arg takes no `const`.
        metavar="DIR",
        help="Write a dbt project and its DAG instead. By default in dbt/analytics, in the DAGs folder.",
    ),
    argument(
        "--layered-schemas", action="store_true", help="With --dbt, give each layer a schema of its own."
    ),
    argument("--dag-file", type=Path, metavar="FILE", help="With --dbt. By default, in the DAGs folder."),
    CONNECTION,
    CONFIG,
)
_SETUP = (
    argument("--role", type=_name, default="AIRFLOW_DEX", help="By default, AIRFLOW_DEX."),
    argument("--user", type=_name, help="The user to grant the role to."),
    argument("--warehouse", type=_name, help="By default, the policy's, or TRANSFORMING_XS."),
    argument(
        "--monthly-credits", type=spans.count, default=100, help="The monitor's quota. By default, 100."
    ),
    CONFIG,
)

COMMANDS = [
    Command(
        "init", "Write a policy file that admits what the ledger has seen, or a dbt project.", init, _INIT
    ),
    Command(
        "setup-sql",
        "Print the SQL for a role, a warehouse and a monitor. It runs nothing.",
        setup_sql,
        _SETUP,
    ),
]
