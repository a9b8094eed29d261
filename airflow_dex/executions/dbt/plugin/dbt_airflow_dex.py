"""Keeps dbt's partial parsing, which is the one thing that cannot be done from the wire.

dbt parses the whole project again whenever its profile's port has changed, and the proxy has a new port in each task.
This hides the proxy's address from that check. dbt imports every top-level module whose name starts with ``dbt_``.
A dbt that does not import this one is gated all the same, and only parses for longer.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import wraps
from typing import Any

with suppress(ImportError, AttributeError):
    from dbt.adapters.snowflake.connections import SnowflakeCredentials

    _stock = SnowflakeCredentials.connection_info

    @wraps(_stock)
    def _without_address(credentials: Any, **options: Any) -> Iterator[tuple[str, Any]]:
        is_ours = str(credentials.port) == os.environ.get("AIRFLOW_DEX_PORT")
        for key, value in _stock(credentials, **options):
            yield key, None if is_ours and key in ("host", "port", "protocol") else value

    SnowflakeCredentials.connection_info = _without_address  # type: ignore[method-assign, assignment]
