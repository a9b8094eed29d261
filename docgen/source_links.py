"""A MkDocs hook. A page may link to a source file outside docs/, and the site then gets a copy of it as text."""

from __future__ import annotations

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_LINK = re.compile(r"\]\(((?:\.\./)+)([\w/]+\.(?:py|sql))\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.docs_dir).parent
    for name in {
        found[2] for page in files.documentation_pages() for found in _LINK.finditer(page.content_string)
    }:
        files.append(File.generated(config, f"source/{name}.txt", abs_src_path=str(root / name)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    return _LINK.sub(lambda found: f"]({found[1].removeprefix('../')}source/{found[2]}.txt)", markdown)
