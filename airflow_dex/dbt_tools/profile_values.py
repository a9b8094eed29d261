"""A value of profiles.yml, with its Jinja rendered as dbt would."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jinja2.sandbox import SandboxedEnvironment


class MissingVariable(Exception):
    """Its text is the name of the environment variable."""


def rendered(value: Any, env: Mapping[str, str], variables: Mapping[str, Any]) -> Any:
    """Raises MissingVariable, or Jinja's TemplateError.

    >>> rendered("{{ env_var('PORT', '443') | as_number }}", {}, {})
    '443'
    """

    def env_var(name: str, default: str | None = None) -> str:
        if (found := env.get(name, default)) is None:
            raise MissingVariable(name)
        return found

    jinja = SandboxedEnvironment()
    jinja.filters.update(dict.fromkeys(("as_number", "as_text", "as_bool", "as_native"), str))
    return (
        jinja.from_string(value).render(env_var=env_var, var=variables.get)
        if isinstance(value, str)
        else value
    )
