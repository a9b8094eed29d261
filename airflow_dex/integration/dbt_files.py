"""Reads dbt's profiles.yml and dbt_project.yml. No error quotes the file, which may hold a password."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml  # dbt's own parser, so that `yes` and `010` mean here what they mean to dbt.

from airflow_dex.exceptions import Code, DexRefusal

LOGIN_FIELDS = (
    *("account", "user", "role", "warehouse", "database", "schema", "host", "port", "protocol"),
    *("proxy_host", "proxy_port", "authenticator", "password", "token", "token_file_path"),
    *("private_key", "private_key_raw", "private_key_file", "private_key_path"),
    *("private_key_file_pwd", "private_key_passphrase", "workload_identity_provider"),
)
"""The fields of a login, as dbt, the connector or the Snowflake CLI names them."""


def read_yaml(path: Path, code: Code = "bad_argument", *, may_be_empty: bool = False) -> dict[str, Any]:
    """Read a YAML mapping, or raise a refusal with the given `code`."""
    try:
        keys = yaml.safe_load(path.read_bytes())
        if isinstance(keys, dict) or (may_be_empty and not keys):
            return keys or {}
        cause = "it holds no keys"
    except OSError as error:
        cause = str(error.strerror)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):  # The last three come from bad !!tags.
        cause = "it is not valid YAML"
    raise DexRefusal(code, f"{path} cannot be read: {cause}. Correct the file or its path.")


def render(value: Any, env: Mapping[str, Any], variables: Mapping[str, Any]) -> Any:
    """Render a profile's value as dbt would. An error's text is written to follow the file's name."""
    if not isinstance(value, str) or "{" not in value:
        return value
    from jinja2.sandbox import SandboxedEnvironment  # Parsing a DAG reads the file, but seldom renders.

    missing = []

    def env_var(var: str, default: str | None = None) -> Any:
        if (found := env.get(var, default)) is None:
            missing.append(var)
        return found

    jinja = SandboxedEnvironment(extensions=["jinja2.ext.do"])
    jinja.filters.update(dict.fromkeys(("as_number", "as_text", "as_bool", "as_native"), str))
    functions = {"fromjson": json.loads, "tojson": json.dumps, "fromyaml": yaml.safe_load}
    try:
        text = jinja.from_string(value).render(
            env_var=env_var, var=lambda name, default=None: variables.get(name, default), **functions
        )
    except Exception:  # A template can raise anything.
        text = None
    if missing:
        raise ValueError(f"needs the environment variable {missing[0]}. Set it.")
    if text is None:
        raise ValueError("cannot be rendered. Check it with `dbt debug`.")
    return text


class ProfilesFile:
    """A profiles.yml. `env` and `variables` answer its env_var() and var(), and `code` is its refusals' code."""

    def __init__(
        self, path: Path, env: Mapping[str, str], variables: Mapping[str, Any], code: Code = "bad_argument"
    ) -> None:
        self._path, self._env, self._variables, self._code = path, env, variables, code
        self._profiles = read_yaml(path, code, may_be_empty=True)
        self.names = [name for name in self._profiles if name != "config"]

    def target(self, profile: str, name: str | None = None) -> tuple[str, dict[str, Any] | None]:
        """The name and unrendered fields of a target, by default the profile's own. None if it is missing."""
        try:
            found = self._profiles.get(profile, {})
            name = name or str(self.render(found.get("target", "default")))
            fields = found.get("outputs", {}).get(name)
            return name, None if fields is None else {**fields}
        except (AttributeError, TypeError):
            raise self._refusal("is not laid out as dbt's profiles are") from None

    def login(self, target: Mapping[str, Any]) -> dict[str, Any]:
        """Render the login fields of a target."""
        login = {key: value for key in LOGIN_FIELDS if key in target and (value := self.render(target[key]))}
        if str(login.get("authenticator")).lower() == "jwt":  # dbt's name for a token that is ready to use.
            login["authenticator"] = "oauth"
        return login | ({"account": str(login["account"]).replace("_", "-")} if "account" in login else {})

    def render(self, value: Any) -> Any:
        """Render a field's Jinja as dbt would."""
        try:
            return render(value, self._env, self._variables)
        except ValueError as error:
            raise DexRefusal(self._code, f"{self._path} {error}") from None

    def _refusal(self, cause: str) -> DexRefusal:
        return DexRefusal(self._code, f"{self._path} {cause}. Check it with `dbt debug`.")
