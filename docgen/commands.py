"""The reference of the commands, from the table that their argument parser is built from."""

from __future__ import annotations

from airflow_dex.cli.command import Argument
from airflow_dex.cli.groups import by_group
from docgen.arguments import Arguments
from docgen.markdown import paragraphs, table


def as_markdown() -> str:
    commands = [command for group in by_group().values() for command in group]
    overview = table(
        ["Command", "What it does"],
        ((f"[`{each.name}`](#{each.name.replace(' ', '-')})", each.help) for each in commands),
    )
    rows = {each.name: [_row(argument) for argument in each.arguments] for each in commands}
    arguments = Arguments(["Argument", "Meaning"], rows.values())
    entries = (
        paragraphs([f"## {each.name}", each.help, arguments.of_entry(rows[each.name])]) for each in commands
    )
    return paragraphs([overview, arguments.shared_section(), *entries])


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
