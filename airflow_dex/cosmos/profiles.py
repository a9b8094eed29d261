"""Gates a group or an operator whose profile is a checked-in profiles.yml."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from cosmos.config import ProfileConfig

from airflow_dex.cosmos.mapping import CREDENTIAL_FIELDS, DexSnowflakeProfileMapping, without_credential
from airflow_dex.runtime.options import OnRefusal, Options, Written


class _FileMapping(DexSnowflakeProfileMapping):
    """Its `profile_args` are a target in the file. Their Jinja is left for dbt to render."""

    @property
    def profile(self) -> dict[str, Any]:
        return without_credential({"account": "unnamed", **self.defaults, **self.profile_args})

    @property
    def mock_profile(self) -> dict[str, Any]:
        return without_credential({**super().mock_profile, **self.profile_args})


@dataclass
class DexProfileConfig(ProfileConfig):
    """Takes the place of a ProfileConfig with `profiles_yml_filepath`, and adds our mapping's arguments.

    dbt is given a copy of the target without its credential. It logs in through the gate, to the account and
    as the user of `conn_id`.
    """

    conn_id: str = "snowflake_default"
    budget: Written = None
    scope: str | Sequence[str] | None = None
    on_refusal: OnRefusal = "fail"
    ignore_estimate: bool = False
    _mappings: dict[tuple[Any, ...], _FileMapping] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not self.profiles_yml_filepath:
            raise ValueError(
                "DexProfileConfig needs profiles_yml_filepath. Without a file, use Cosmos's ProfileConfig "
                "with profile_mapping=DexSnowflakeProfileMapping(...)."
            )
        super().__post_init__()
        self._options = Options("write", self.budget, self.scope, self.on_refusal, self.ignore_estimate)

    @property
    def mapping(self) -> DexSnowflakeProfileMapping:
        # A node's meta.cosmos.profile_config changes these on a copy of this object.
        key = (self.profiles_yml_filepath, self.profile_name, self.target_name, self.conn_id)
        if key not in self._mappings:
            target = {name: value for name, value in self._target().items() if name not in CREDENTIAL_FIELDS}
            self._mappings[key] = _FileMapping(self.conn_id, target)
            self._mappings[key].options = self._options
        return self._mappings[key]

    def ensure_profile(self, *args: Any, **kwargs: Any) -> Any:
        mapped = ProfileConfig(self.profile_name, self.target_name, profile_mapping=self.mapping)
        return mapped.ensure_profile(*args, **kwargs)

    def _target(self) -> dict[str, Any]:
        path, wanted = (
            Path(str(self.profiles_yml_filepath)),
            f"{self.profile_name}.outputs.{self.target_name}",
        )
        try:
            target = dict(yaml.safe_load(path.read_text())[self.profile_name]["outputs"][self.target_name])
        except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError) as error:
            # YAML's own message quotes the line, which may hold a password.
            raise ValueError(
                f"{wanted} cannot be read from {path} ({type(error).__name__}). Check profiles_yml_filepath, "
                "profile_name and target_name."
            ) from None
        if target.get("type") != "snowflake":
            raise ValueError(
                f"{wanted} in {path} is not of type snowflake. Use Cosmos's ProfileConfig for it."
            )
        return target


def is_gated(config: Any) -> bool:
    """Reads no file."""
    return isinstance(config, DexProfileConfig) or mapping_of(config) is not None


def mapping_of(config: Any) -> DexSnowflakeProfileMapping | None:
    """The connection, options and profile that a ProfileConfig is gated with. None if it is not gated."""
    if isinstance(config, DexProfileConfig):
        return config.mapping
    mapping = getattr(config, "profile_mapping", None)
    return mapping if isinstance(mapping, DexSnowflakeProfileMapping) else None
