"""Gates a group or an operator whose profile is a checked-in profiles.yml."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cosmos.config import ProfileConfig

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt.profile import CREDENTIAL_FIELDS, through_proxy
from airflow_dex.integration.cosmos.mapping import DexSnowflakeProfileMapping, rendered
from airflow_dex.integration.dbt_files import ProfilesFile
from airflow_dex.integration.task.options import OnRefusal, Options, Written


class FileMapping(DexSnowflakeProfileMapping):
    """A mapping whose `profile_args` are a target in a profiles.yml. Their Jinja is left for dbt to render."""

    def __init__(self, conn_id: str, target: dict[str, Any]) -> None:
        fields = {name: value for name, value in target.items() if name not in CREDENTIAL_FIELDS}
        super().__init__(conn_id, {**fields, "type": "snowflake"})
        self._target = target

    @property
    def secret_variables(self) -> list[str]:
        def named_in(fields: dict[str, Any]) -> set[str]:
            return {
                name for value in fields.values() for name in re.findall(r"env_var\(\s*.(\w+)", str(value))
            }

        return [*super().secret_variables, *named_in(self._target) - named_in(self.profile_args)]

    @property
    def profile(self) -> dict[str, Any]:
        return through_proxy({"account": "unnamed", **self.defaults, **self.profile_args})

    @property
    def mock_profile(self) -> dict[str, Any]:
        return through_proxy({**super().mock_profile, **self.profile_args})


@dataclass
class DexProfileConfig(ProfileConfig):
    """Replaces a ProfileConfig that has ``profiles_yml_filepath``, and gates the dbt tasks that use it.

    dbt gets a copy of the target without its credential, and logs in to the task's proxy.

    :param conn_id: The Airflow connection whose account, user and credential dbt logs in with.
    :param budget: The most statement time for each dbt task: seconds, "15m", "2 credits" or "$5". By default,
        ``budget.ceiling``.
    :param scope: Databases or schemas that narrow the policy's ``snowflake.databases``.
    :param on_refusal: If a task does not fit its budgets: "fail", "skip", "ask" for an approval, or "wait"
        for room. By default, the policy's ``budget.on_refusal``.
    :param ignore_estimate: Run up to the budget even if the estimate does not fit.
    :param reuse_unchanged: Leave a build unsent if nothing that it depends on has changed. By default, the policy's
        ``snowflake.reuse_unchanged``.
    :param container_warehouses: In KUBERNETES and DOCKER mode, more warehouses to reserve besides the task's own.
    """

    conn_id: str = "snowflake_default"
    budget: Written = None
    scope: str | Sequence[str] | None = None
    on_refusal: OnRefusal = None
    ignore_estimate: bool = False
    container_warehouses: str | Sequence[str] = ()
    reuse_unchanged: bool | None = None
    _mappings: dict[tuple[Any, ...], FileMapping] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.profiles_yml_filepath:
            raise ValueError(
                "DexProfileConfig needs profiles_yml_filepath. Without a file, use Cosmos's ProfileConfig "
                "with profile_mapping=DexSnowflakeProfileMapping(...)."
            )
        super().__post_init__()
        self._options = Options(
            "write", self.budget, self.scope, self.on_refusal, self.ignore_estimate, self.reuse_unchanged
        )

    @property
    def mapping(self) -> DexSnowflakeProfileMapping:
        # Cosmos applies a node's meta.cosmos.profile_config to a copy of this object, which shares the cache.
        key = (self.profiles_yml_filepath, self.profile_name, self.target_name, self.conn_id)
        if key not in self._mappings:
            self._mappings[key] = self._new_mapping(self._target())
            self._mappings[key].options = self._options
            self._mappings[key].container_warehouses = self.container_warehouses
        return self._mappings[key]

    def ensure_profile(self, *args: Any, **kwargs: Any) -> Any:
        mapped = ProfileConfig(self.profile_name, self.target_name, profile_mapping=self.mapping)
        return mapped.ensure_profile(*args, **kwargs)

    def _new_mapping(self, target: dict[str, Any]) -> FileMapping:
        return FileMapping(self.conn_id, target)

    def _is_snowflake(self, written: Any) -> bool:
        """Whether a target's type is snowflake. Jinja that needs the task's environment is assumed to say so."""
        return written is not None and rendered(written, {}, {}) in ("snowflake", None)

    def _target(self) -> dict[str, Any]:
        path = Path(str(self.profiles_yml_filepath))
        wanted = f"{self.profile_name}.outputs.{self.target_name}"
        try:
            _, target = ProfilesFile(path, {}, {}).target(self.profile_name, self.target_name)
        except DexRefusal as refusal:
            raise ValueError(refusal.message) from None
        if target is None:
            raise ValueError(f"{wanted} cannot be read from {path}. Check profile_name and target_name.")
        if not self._is_snowflake(target.get("type")):
            raise ValueError(
                f"{wanted} in {path} is not of type snowflake. Use Cosmos's ProfileConfig for it."
            )
        return target


def is_gated(config: Any) -> bool:
    """Whether a ProfileConfig is gated. Unlike `mapping_of`, this reads no file."""
    return isinstance(config, DexProfileConfig) or mapping_of(config) is not None


def mapping_of(config: Any) -> DexSnowflakeProfileMapping | None:
    """The connection, options and profile that a ProfileConfig is gated with. None if it is not gated."""
    if isinstance(config, DexProfileConfig):
        return config.mapping
    mapping = getattr(config, "profile_mapping", None)
    return mapping if isinstance(mapping, DexSnowflakeProfileMapping) else None
