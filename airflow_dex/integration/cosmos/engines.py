"""What differs between Docker and Kubernetes: how a secret gets in unseen, how the log gets out, and the stop."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from typing import Any, Protocol

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.container import FROM_STDIN
from airflow_dex.integration.wrap import overriding

log = logging.getLogger(__name__)

_LAST_LINES = 1000
"""How many log lines to read. The outcome is the last, but Kubernetes may count each 16 KB as a line."""

_KILLED_AFTER = 30
"""Seconds from SIGTERM to SIGKILL under Docker, as under Kubernetes by default."""

_ANSWERS_WITHIN = 5


class Engine(Protocol):
    log: list[str]
    may_have_started: bool
    has_exited: bool
    """True once the engine reports the container's exit, after which it can send nothing more."""

    def adapted(self, program: str) -> AbstractContextManager[None]:
        """During the block, make the operator start `program` in place of dbt, and keep the container's log."""

    def secret(self, name: str, value: str) -> dict[str, str]:
        """Pass a secret as the variable `name`. Return any ordinary variables that the container also needs."""

    def stop(self) -> None:
        """Have the container sent SIGTERM, in a way that keeps its log. Called from another thread, repeatedly."""


class Docker:
    """Passes the secret on the container's standard input, which Docker neither stores nor shows."""

    def __init__(self, operator: Any) -> None:
        self._operator, self._secret = operator, ""
        self.log: list[str] = []
        self.may_have_started = self.has_exited = False

    def adapted(self, program: str) -> AbstractContextManager[None]:
        operator, run = self._operator, self._operator._run_image_with_mounts

        def run_and_keep_log(*args: Any, **kwargs: Any) -> None:
            # A terminal would echo the secret into the log.
            settings = {"do_xcom_push": True, "xcom_all": True, "retrieve_output": False, "tty": False}
            try:
                with overriding(operator, **settings), self._writing_secret(operator.cli):
                    self.log, self.has_exited = run(*args, **kwargs) or [], True
            except Exception as error:
                # Only the errors for an exit code have the log.
                self.log, self.has_exited = getattr(error, "logs", None) or [], hasattr(error, "logs")
                raise

        return overriding(
            operator, _run_image_with_mounts=run_and_keep_log, environment=dict(operator.environment)
        )

    def secret(self, name: str, value: str) -> dict[str, str]:
        self._secret = value
        return {name: FROM_STDIN}

    def stop(self) -> None:
        if container := self._operator.container:
            self._operator.cli.stop(container["Id"], timeout=_KILLED_AFTER)

    def _writing_secret(self, client: Any) -> AbstractContextManager[None]:
        create, start = client.create_container, client.start

        def start_and_write(container: str) -> None:
            with closing(client.attach_socket(container, params={"stdin": 1, "stream": 1})) as attached:
                self.may_have_started = True
                start(container)
                # Over a Unix socket or plain HTTP, the client gives a reader that wraps the socket.
                getattr(attached, "_sock", attached).sendall(f"{self._secret}\n".encode())

        return overriding(
            client, create_container=lambda **given: create(**given, stdin_open=True), start=start_and_write
        )


class Kubernetes:
    """Passes the secret in a Secret that lasts as long as the task, or as its pod if the task is killed."""

    def __init__(self, operator: Any) -> None:
        self._operator = operator
        self._secrets: dict[str, str] = {}
        self._pod: Any = None
        self.log: list[str] = []
        self.may_have_started = self.has_exited = False

    @contextmanager
    def adapted(self, program: str) -> Iterator[None]:
        operator = self._operator
        create, wait = operator.get_or_create_pod, operator.await_pod_completion

        def create_with_secret(pod_request_obj: Any, context: Any) -> Any:
            name = self._add_secret(pod_request_obj, ending) if self._secrets else None
            self.may_have_started, self._pod = True, pod_request_obj
            pod = create(pod_request_obj=pod_request_obj, context=context)
            if name:
                self._tie_to_pod(name, pod)
            return pod

        def wait_and_keep_log(pod: Any) -> None:
            wait(pod=pod)
            try:
                read = operator.pod_manager.read_pod_logs
                lines = read(pod, operator.base_container_name, tail_lines=_LAST_LINES, follow=False)
                self.log = b"".join(lines).decode(errors="replace").splitlines()
            except Exception as error:
                log.warning("The pod's log cannot be read: %s", error)
            with suppress(Exception):
                self.has_exited = _has_exited(
                    operator.pod_manager.read_pod(pod), operator.base_container_name
                )

        with (
            ExitStack() as ending,
            overriding(
                operator,
                get_or_create_pod=create_with_secret,
                await_pod_completion=wait_and_keep_log,
                cmds=[program] if operator.cmds == ["dbt"] else operator.cmds,
                # The worker holds the window, and an earlier try's pod has another one.
                deferrable=False,
                reattach_on_restart=False,
                env_vars=operator.env_vars,
                pod_request_obj=operator.pod_request_obj,
            ),
        ):
            yield

    def secret(self, name: str, value: str) -> dict[str, str]:
        if not any(getattr(secret, "deploy_target", None) == name for secret in self._operator.secrets):
            self._secrets[name] = value
        return {}

    def stop(self) -> None:
        """End the pod by its active deadline, since deleting it would lose the outcome in its log."""
        if pod := self._pod:
            ended = {"spec": {"activeDeadlineSeconds": 1}}
            self._operator.client.patch_namespaced_pod(
                pod.metadata.name, pod.metadata.namespace, ended, _request_timeout=_ANSWERS_WITHIN
            )

    def _add_secret(self, pod: Any, ending: ExitStack) -> str:
        from kubernetes.client import ApiException, V1EnvVar, V1EnvVarSource, V1SecretKeySelector

        name, namespace = f"airflow-dex-{uuid.uuid4().hex}", pod.metadata.namespace
        metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "airflow-dex"}}
        try:
            self._operator.client.create_namespaced_secret(
                namespace, {"metadata": metadata, "stringData": self._secrets}
            )
        except ApiException as error:
            if error.status not in (401, 403):
                raise
            raise DexRefusal(
                "credentials",
                f"The worker may not create a Secret in the namespace {namespace}, for the pod's login. Give its role "
                "the verbs create, patch and delete on secrets, or give the task a Secret of your own for "
                f"{', '.join(self._secrets)}.",
            ) from None
        ending.callback(self._delete_secret, name, namespace)
        container = pod.spec.containers[0]
        container.env = [
            *(container.env or ()),
            *(
                V1EnvVar(
                    name=key,
                    value_from=V1EnvVarSource(secret_key_ref=V1SecretKeySelector(name=name, key=key)),
                )
                for key in self._secrets
            ),
        ]
        return name

    def _tie_to_pod(self, name: str, pod: Any) -> None:
        try:
            made = self._operator.pod_manager.read_pod(pod).metadata
            owner = {"apiVersion": "v1", "kind": "Pod", "name": made.name, "uid": made.uid}
            self._operator.client.patch_namespaced_secret(
                name, made.namespace, {"metadata": {"ownerReferences": [owner]}}
            )
        except Exception as error:
            log.warning(
                "The Secret %s will outlast its pod if this task is killed: %s", name, type(error).__name__
            )

    def _delete_secret(self, name: str, namespace: str) -> None:
        try:
            self._operator.client.delete_namespaced_secret(name, namespace)
        except Exception as error:
            if getattr(error, "status", None) != 404:  # A 404 means that it was deleted with its pod.
                log.warning("Delete the Secret %s in %s, which holds a login: %s", name, namespace, error)


def _has_exited(pod: Any, container: str) -> bool:
    """Whether the container surely exited. On a lost node it is reported as terminated, and may still run."""
    ends = (each.state.terminated for each in pod.status.container_statuses or () if each.name == container)
    return any(end and end.reason != "ContainerStatusUnknown" for end in ends)
