"""Gates a stock Cosmos task, with no change to its DAG."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosmos.profiles.base import BaseProfileMapping

from airflow_dex.executions.dbt.profile import CREDENTIAL_FIELDS, through_proxy
from airflow_dex.integration.cosmos.mapping import DexSnowflakeProfileMapping, rendered
from airflow_dex.integration.cosmos.modes import IN_CONTAINER, ON_WORKER, mode_of
from airflow_dex.integration.cosmos.profiles import DexProfileConfig, FileMapping, is_gated
from airflow_dex.integration.dbt_files import ProfilesFile
from airflow_dex.integration.task import kinds

if TYPE_CHECKING:
    from airflow_dex.executions.logins import Parameters

_LOGIN_FIELDS = CREDENTIAL_FIELDS | {"account", "user"}


class _Adopted(DexSnowflakeProfileMapping):
    """The stock mapping's profile, with its warehouse and without its credential."""

    def __init__(self, stock: BaseProfileMapping) -> None:
        super().__init__(stock.conn_id, stock.profile_args, dbt_config_vars=stock.dbt_config_vars)
        self.disable_event_tracking = stock.disable_event_tracking
        self._stock = stock

    @property
    def profile(self) -> dict[str, Any]:
        return through_proxy({**self.defaults, **self.filter_null(self._stock.profile)})


class _OwnLogin(FileMapping):
    """A profiles.yml target for which the proxy logs in with the file's own account, user and credential."""

    path: Path

    def login(self, env: Mapping[str, Any], variables: Mapping[str, Any]) -> Parameters:
        from airflow_dex.integration.task import credentials

        profiles = ProfilesFile(self.path, {**os.environ, **env}, variables, "credentials")
        read = cache(partial(credentials.usable, profiles.login(self._target)))
        return credentials.CheckedLogin(lambda is_checked: dict(read(is_checked)))


class _AdoptedFile(DexProfileConfig):
    given: list[Any]
    """The task's `env` and `vars`."""

    def _is_snowflake(self, written: Any) -> bool:
        return self._rendered(written) == "snowflake"

    def _rendered(self, written: Any) -> str | None:
        return rendered(written, *(each if isinstance(each, dict) else {} for each in self.given))

    def _new_mapping(self, target: dict[str, Any]) -> FileMapping:
        client_id, authenticator = (
            self._rendered(target.get(key)) for key in ("oauth_client_id", "authenticator")
        )
        if client_id or authenticator == "externalbrowser":
            raise ValueError("Only dbt itself can make this login.")
        mapping = _OwnLogin(self.conn_id, target)
        mapping.path = Path(str(self.profiles_yml_filepath))
        return mapping


def adopt(operator: Any) -> bool:
    """Gate one task on its stock Snowflake mapping's connection. True if the task is gated afterwards.

    False, with the task unchanged, for one that is not Cosmos's, has a profiles.yml or another adapter's
    mapping, logs in with `profile_args`, or does not run dbt on the worker. It reads no connection.
    """
    config, mode = _config_and_mode(operator)
    if is_gated(config):
        return mode in ON_WORKER + IN_CONTAINER
    stock = getattr(config, "profile_mapping", None)
    # A stock container builds where its image's profile says, which need not be where the mapping does.
    if mode not in ON_WORKER or stock is None or stock.dbt_profile_type != "snowflake":
        return False
    if _LOGIN_FIELDS & stock.profile_args.keys():
        return False
    config = copy.copy(config)  # Other tasks, in other DAGs too, may share it.
    config.profile_mapping = _Adopted(stock)
    _set_config(operator, config)
    return True


def adopt_file(operator: Any) -> bool:
    """Gate one task whose profiles.yml has a Snowflake target. True if the task is gated afterwards."""
    config, mode = _config_and_mode(operator)
    if mode not in ON_WORKER or not getattr(config, "profiles_yml_filepath", None):
        return False
    try:
        adopted = _AdoptedFile(config.profile_name, config.target_name, config.profiles_yml_filepath)
        adopted.given = [kinds.argument(operator, name) for name in ("env", "vars")]
        _ = adopted.mapping  # Raises if the target cannot be gated.
    except ValueError:
        return False
    _set_config(operator, adopted)
    return True


def _config_and_mode(operator: Any) -> tuple[Any, str | None]:
    return kinds.argument(operator, "profile_config"), mode_of(kinds.class_of(operator))


def _set_config(operator: Any, config: Any) -> None:
    if kinds.is_mapped(operator):
        operator.partial_kwargs["profile_config"] = config
    else:
        operator.profile_config = config
