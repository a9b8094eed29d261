"""Rewrites the generated files. With --check, it only names those that are out of date."""

from __future__ import annotations

import sys
from argparse import ArgumentParser
from pathlib import Path

from airflow_dex.core.snowflake import assumptions, grants, sent
from airflow_dex.integration import patches
from docgen import commands, operators, policy_keys, schema

ROOT = Path(__file__).parents[1]
MARKER = "<!-- `python -m docgen` generates the rest of this page from the code. -->\n"
PAGES = {
    "docs/reference/operators.md": operators.as_markdown,
    "docs/reference/commands.md": commands.as_markdown,
    "docs/reference/policy.md": policy_keys.as_markdown,
    "docs/reference/assumptions.md": assumptions.as_markdown,
    "docs/reference/grants.md": grants.as_markdown,
    "docs/reference/sent.md": sent.as_markdown,
    "docs/reference/patches.md": patches.as_markdown,
}


def generated() -> dict[str, str]:
    """The text that each file should have. A page keeps what is written above its marker."""
    files = {"airflow_dex/dex.schema.json": schema.as_json()}
    for name, generate in PAGES.items():
        written = (ROOT / name).read_text().partition(MARKER)[0]
        files[name] = f"{written}{MARKER}\n{generate()}\n"
    return files


def main(check: bool) -> int:
    stale = {name: text for name, text in generated().items() if (ROOT / name).read_text() != text}
    for name, text in stale.items():
        if check:
            print(f"{name} differs from the code. Run: python -m docgen", file=sys.stderr)
        else:
            (ROOT / name).write_text(text)
    return int(check and bool(stale))


if __name__ == "__main__":
    parser = ArgumentParser("python -m docgen", description=__doc__)
    parser.add_argument("--check", action="store_true")
    sys.exit(main(parser.parse_args().check))
