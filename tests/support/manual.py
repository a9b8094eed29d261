"""Reads the examples out of the manual."""

import re

from tests.support import ROOT

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in (ROOT / "docs").rglob("*.md"))]


def text(page):
    return (ROOT / page).read_text()


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def missing_from(output, shown):
    """The parts of a page's sample output that the real one lacks. Figures and spacing vary, and `...` is a gap."""

    def plain(part):
        return " ".join(re.sub(r"\d+(\.\d+)?", "0", part).split())

    return [part for part in re.split(r"\n|\.\.\.", shown) if plain(part) not in plain(output)]
