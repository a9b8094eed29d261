"""Gates a stock Cosmos task that its DAG's author did not."""

from __future__ import annotations

import copy
from typing import Any

from cosmos.profiles.base import BaseProfileMapping

from airflow_dex.integration.cosmos.mapping import (
    CREDENTIAL_FIELDS,
    DexSnowflakeProfileMapping,
    without_credential,
)
from airflow_dex.integration.cosmos.modes import IN_CONTAINER, ON_WORKER, mode_of
from airflow_dex.integration.cosmos.profiles import is_gated

_LOGIN_FIELDS = CREDENTIAL_FIELDS | {"account", "user"}


class _Adopted(DexSnowflakeProfileMapping):
    """The stock mapping's profile, warehouse included, less its credential."""

    def __init__(self, stock: BaseProfileMapping) -> None:
        super().__init__(stock.conn_id, stock.profile_args, dbt_config_vars=stock.dbt_config_vars)
        self.disable_event_tracking = stock.disable_event_tracking
        self._stock = stock

    @property
    def profile(self) -> dict[str, Any]:
        return without_credential({**self.defaults, **self.filter_null(self._stock.profile)})


def adopt(operator: Any) -> bool:
    """Gate one task on its stock Snowflake mapping's connection. True if the task is gated afterwards.

    False, with the task unchanged, for one that is not Cosmos's, has a profiles.yml or another adapter's
    mapping, logs in with `profile_args`, or does not run dbt on the worker. It reads no connection.
    """
    mapped = getattr(operator, "partial_kwargs", None)
    kind = type(operator) if mapped is None else operator.operator_class
    config = getattr(operator, "profile_config", None) if mapped is None else mapped.get("profile_config")
    mode = mode_of(kind) if isinstance(kind, type) else None
    if is_gated(config):
        return mode in ON_WORKER + IN_CONTAINER
    stock = getattr(config, "profile_mapping", None)
    # A stock container builds where its image's profile says, which need not be where the mapping does.
    if mode not in ON_WORKER or stock is None or stock.dbt_profile_type != "snowflake":
        return False
    if _LOGIN_FIELDS & stock.profile_args.keys():
        return False
    config = copy.copy(config)  # Other tasks, in other DAGs too, may share it.
    config.profile_mapping = _Adopted(stock)  # type: ignore[union-attr]
    if mapped is None:
        operator.profile_config = config
    else:
        mapped["profile_config"] = config
    return True
