"""The reference of the commands, from the table that their argument parser is built from."""

from __future__ import annotations

from airflow_dex.cli.command import Argument, Command
from airflow_dex.cli.groups import by_job
from docgen.arguments import Arguments
from docgen.markdown import paragraphs, table


def as_markdown() -> str:
    jobs = by_job()
    rows = {each.name: list(map(_row, each.arguments)) for commands in jobs.values() for each in commands}
    arguments = Arguments(["Argument", "Meaning"], rows.values())
    parts = [table(["Job", "Commands"], ((job, ", ".join(map(_link, jobs[job]))) for job in jobs))]
    for job, commands in jobs.items():
        parts += [f"## {job}", table(["Command", "What it does"], ((_link(c), c.help) for c in commands))]
        for command in commands:
            parts += [f"### {command.name}", command.help, arguments.of_entry(rows[command.name])]
    return paragraphs([*parts, arguments.shared_section()])


def _link(command: Command) -> str:
    return f"[`{command.name}`](#{command.name.replace(' ', '-')})"


def _row(argument: Argument) -> tuple[str, str]:
    flags, options = argument
    name, meaning = flags[-1], options["help"]
    choices = options.get("choices")
    metavar = options.get("metavar", name.lstrip("-").replace("-", "_").upper())
    value = "{" + ",".join(choices) + "}" if choices else metavar
    value = {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}.get(options.get("nargs", ""), "{}").format(value)
    if not name.startswith("-"):
        usage = value
    elif options.get("action") in ("store_true", "store_false"):
        usage = ", ".join(flags)
    else:
        usage = f"{', '.join(flags)} {value}"
    default = options.get("default")
    if options.get("required"):
        meaning += " Required."
    elif default and "default" not in meaning.lower() and str(default) not in meaning:
        meaning += f" By default, `{default}`."
    return f"`{usage}`", meaning
