"""PUT and GET. The reply says where the stage's directory is, and the driver copies the files itself."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements import stages

_GET, _PUT = 0x7101, 0x7102


@handles("PUT", describable=True)
def put(run: Execution, reader: Reader) -> Result:
    reader.expect("PUT")
    source, (stage, prefix) = _local_path(reader), _internal_location(run, reader)
    options = reader.assignments(only=("PARALLEL", "AUTO_COMPRESS", "SOURCE_COMPRESSION", "OVERWRITE"))
    transfer = {
        "command": "UPLOAD",
        "src_locations": [source],
        "parallel": options.get("PARALLEL", 4),
        "autoCompress": options.get("AUTO_COMPRESS", True),
        "sourceCompression": options.get("SOURCE_COMPRESSION", "auto_detect").lower(),
        "overwrite": options.get("OVERWRITE", False),
    }
    return _answer(_PUT, stage.folder(prefix), transfer)


@handles("GET", describable=True)
def get(run: Execution, reader: Reader) -> Result:
    reader.expect("GET")
    (stage, prefix), target = _internal_location(run, reader), _local_path(reader)
    options = reader.assignments(only=("PARALLEL", "PATTERN"))
    transfer = {
        "command": "DOWNLOAD",
        "src_locations": [file.path for file in stage.files(prefix, options.get("PATTERN", ".*")).values()],
        "parallel": options.get("PARALLEL", 10),
        "localLocation": target,
    }
    return _answer(_GET, stage.directory, transfer)


def _local_path(reader: Reader) -> str:
    url = reader.take("file", "string").value
    if not url.lower().startswith("file://"):
        raise errors.syntax(f"'{url}' does not begin with file://")
    return url[len("file://") :]


def _internal_location(run: Execution, reader: Reader) -> tuple[Stage, str]:
    stage, prefix = stages.location(run, reader)
    if stage.external:
        raise errors.SqlError(91003, "22000", "GET and PUT commands are not supported with external stage")
    return stage, prefix


def _answer(type_id: int, directory: Path, transfer: dict[str, Any]) -> Result:
    stage_info: dict[str, Any] = {
        "locationType": "LOCAL_FS",
        "location": f"{directory}/",
        "region": None,
        "endPoint": None,
        "creds": {},
        "isClientSideEncrypted": False,
    }
    return replace(Result.of("status", [], type_id), transfer=transfer | {"stageInfo": stage_info})
