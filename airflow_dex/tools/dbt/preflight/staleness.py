"""Is the manifest older than the project? A checkout resets file times, so contents decide where they can."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.preflight.finding import Finding, error, warning
from airflow_dex.tools.words import some

_FIX = "Run `dbt parse`, and deploy its manifest.json."
_FOLDERS = {
    "model-paths": ("models", ".sql", ".py"),
    "seed-paths": ("seeds", ".csv"),
    "snapshot-paths": ("snapshots", ".sql"),
}


def manifest(build: Build) -> Iterator[Finding]:
    folder, found, settings = build.project.folder or Path(), build.manifest, build.project.settings()
    disabled = [node for versions in (found.raw.get("disabled") or {}).values() for node in versions]
    known, differing = set(), set()
    for raw in filter(found.is_own, [*found.raw["nodes"].values(), *found.raw["macros"].values(), *disabled]):
        known.add(path := folder / raw["original_file_path"])
        if not path.is_file() or not _still_holds(path, raw):
            differing.add(path)

    files = {
        path: path.suffix in suffixes
        for key, (default, *suffixes) in _FOLDERS.items()
        for root in settings.get(key) or [default]
        for path in (folder / root).rglob("[!.#~]*")
    }
    added = {path for path, is_node in files.items() if is_node and path not in known}
    # A .dbtignore may hide a new file from dbt, so there a new file is only a warning.
    doubted = added if (folder / ".dbtignore").exists() else set()
    differing |= added - doubted
    unread = [
        folder / "dbt_project.yml",
        *(path for path in files if path.suffix in (".yml", ".yaml", ".csv")),
    ]
    doubted |= {path for path in unread if path.stat().st_mtime > found.generated_at}

    def named(paths: set[Path]) -> str:
        return some(str(path.relative_to(folder)) for path in paths)

    if differing:
        yield error(
            f"The manifest is older than the project: {named(differing)} changed, came or went. {_FIX}"
        )
    elif doubted:
        yield warning(f"The manifest may be older than {named(doubted)}. {_FIX}")


def _still_holds(path: Path, raw: dict[str, str]) -> bool:
    if path.suffix not in (".sql", ".py"):
        return True
    text = " ".join(path.read_text(errors="replace").split())
    code = " ".join((raw.get("raw_code") or raw.get("macro_sql") or "").split())
    # A file can hold several macros or snapshots.
    return code in text if raw["resource_type"] in ("macro", "snapshot") else code == text
