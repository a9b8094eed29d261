"""What differs between Docker and Kubernetes: how a secret gets in, and how the log gets out."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

log = logging.getLogger(__name__)

_LAST_LINES = 1000
"""The outcome is the last line, but Kubernetes may count each 16 KB of it as one."""


class Engine(Protocol):
    log: list[str]

    def adapted(self, program: str) -> AbstractContextManager[None]:
        """While this lasts, the operator starts `program` where it would start dbt, and its log is kept."""

    def secret(self, name: str, value: str) -> dict[str, str]:
        """Passes a secret variable. Returns it if it has to go with the ordinary ones."""


class Docker:
    def __init__(self, operator: Any) -> None:
        self._operator = operator
        self.log: list[str] = []

    def adapted(self, program: str) -> AbstractContextManager[None]:
        operator, run = self._operator, self._operator._run_image_with_mounts

        def run_and_keep_log(*args: Any, **kwargs: Any) -> None:
            try:
                with overriding(operator, do_xcom_push=True, xcom_all=True, retrieve_output=False):
                    self.log = run(*args, **kwargs) or []
            except Exception as error:
                self.log = getattr(error, "logs", None) or []
                raise

        return overriding(
            operator,
            _run_image_with_mounts=run_and_keep_log,
            environment=dict(operator.environment),
            _private_environment=dict(operator._private_environment),
        )

    def secret(self, name: str, value: str) -> dict[str, str]:
        self._operator._private_environment[name] = value
        return {}


class Kubernetes:
    def __init__(self, operator: Any) -> None:
        self._operator = operator
        self.log: list[str] = []

    def adapted(self, program: str) -> AbstractContextManager[None]:
        operator, wait = self._operator, self._operator.await_pod_completion

        def wait_and_keep_log(pod: Any) -> None:
            wait(pod=pod)
            try:
                read = operator.pod_manager.read_pod_logs
                lines = read(pod, operator.base_container_name, tail_lines=_LAST_LINES, follow=False)
                self.log = b"".join(lines).decode(errors="replace").splitlines()
            except Exception as error:
                log.warning("The pod's log cannot be read: %s", error)

        return overriding(
            operator,
            await_pod_completion=wait_and_keep_log,
            cmds=[program] if operator.cmds == ["dbt"] else operator.cmds,
            # The worker holds the window, and an earlier try's pod has another one.
            deferrable=False,
            reattach_on_restart=False,
            # These would show the login, in the task's error and in its lineage.
            log_pod_spec_on_failure=False,
            env_vars=operator.env_vars,
            pod_request_obj=operator.pod_request_obj,
        )

    def secret(self, name: str, value: str) -> dict[str, str]:
        own = any(getattr(secret, "deploy_target", None) == name for secret in self._operator.secrets)
        return {} if own else {name: value}


@contextmanager
def overriding(operator: Any, **attributes: Any) -> Iterator[None]:
    """Afterwards the operator is as it was, whatever has been assigned to these meanwhile."""
    own = vars(operator)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)
