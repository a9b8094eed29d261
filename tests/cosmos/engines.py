"""Stand-ins for a Docker engine and a cluster. Each runs the command that it is asked to, in an image.

The image is another virtualenv, with a copy of the project and of airflow-dex, and an environment of its own.
"""

import os
import shutil
import subprocess
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.docker.operators.docker import DockerOperator
from kubernetes.client import V1ContainerState, V1ContainerStateTerminated, V1ContainerStatus, V1PodStatus

from tests.support import ROOT


class Image:
    def __init__(self, dex, virtualenv, folder, monkeypatch):
        self._dex, self.project, self.runs = dex, folder / "project", []
        self.specs, self.secrets, self.deleted_secrets = [], {}, []
        """What `docker inspect` or a pod's spec would show; and the cluster's Secrets."""
        self.before_start = lambda env: None
        self.meanwhile = lambda process: None
        self._process = None
        shutil.copytree(ROOT / "airflow_dex", folder / "site" / "airflow_dex")
        offline = {k: v for k, v in dex.sandbox.env.items() if not k.startswith("AIRFLOW_CONN")}
        self.env = {
            **offline,
            "PATH": f"{virtualenv / 'bin'}",
            "HOME": str(folder),
            "PYTEST_VERSION": os.environ["PYTEST_VERSION"],  # For fewer_collections.pth.
            "PYTHONPATH": str(folder / "site"),
            "REQUESTS_CA_BUNDLE": str(shutil.copy(offline["REQUESTS_CA_BUNDLE"], folder)),
        }
        monkeypatch.setattr(DockerOperator, "cli", self._engine())
        monkeypatch.setattr(DockerOperator, "hook", Mock())
        monkeypatch.setattr(KubernetesPodOperator, "pod_manager", self._cluster())
        monkeypatch.setattr(KubernetesPodOperator, "client", self._api())
        monkeypatch.setattr(KubernetesPodOperator, "hook", Mock(get_namespace=lambda: "default"))
        monkeypatch.setattr(KubernetesPodOperator, "find_pod", lambda operator, *_, **__: operator.pod)

    def holding(self, project):
        shutil.copytree(project, self.project, ignore=shutil.ignore_patterns("target", "logs"))
        return str(self.project)

    def _run(self, command, env, stdin=b""):
        """The worker's key file is out of reach meanwhile."""
        self.before_start(env)
        key = self._dex.sandbox.key_file
        away = key.rename(key.with_suffix(".away"))
        piped = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            with subprocess.Popen(command, env=self.env | env, cwd=self.project, **piped) as process:
                self._process = process
                process.stdin.write(stdin)
                process.stdin.flush()
                self.meanwhile(process)
                log = process.stdout.readlines()
        finally:
            away.rename(key)
        self.runs.append(SimpleNamespace(command=command, env=env, log=log, code=process.returncode))

    def _engine(self):
        written = []

        def create_container(**spec):
            self.specs.append(spec)
            return {"Id": "container"}

        def attach(**_):
            spec = self.specs[-1]
            stdin = written.pop() if spec.get("stdin_open") else b""
            self._run([*(spec["entrypoint"] or []), *spec["command"]], dict(spec["environment"]), stdin)
            yield from self.runs[-1].log

        return SimpleNamespace(
            create_container=create_container,
            create_host_config=dict,
            images=lambda name: [name],
            attach=attach,
            attach_socket=lambda container, params: SimpleNamespace(sendall=written.append, close=list),
            start=lambda container: None,
            stop=lambda container, timeout: self._process.terminate(),
            wait=lambda _: {"StatusCode": self.runs[-1].code},
        )

    def _api(self):
        def patch_pod(name, namespace, body, **_):
            is_ours = [name, namespace] == [self.specs[-1]["metadata"][key] for key in ("name", "namespace")]
            if is_ours and body.get("spec", {}).get("activeDeadlineSeconds") == 1:
                self._process.terminate()

        return Mock(
            patch_namespaced_pod=patch_pod,
            create_namespaced_secret=lambda _, body: self.secrets.update({body["metadata"]["name"]: body}),
            patch_namespaced_secret=lambda name, _, body: self.secrets[name]["metadata"].update(
                body["metadata"]
            ),
            delete_namespaced_secret=lambda name, _: self.deleted_secrets.append(self.secrets.pop(name)),
        )

    def _value(self, variable):
        source = variable.value_from and variable.value_from.secret_key_ref
        return (
            self.secrets[source.name]["stringData"][source.key]
            if source and source.name in self.secrets
            else variable.value
        )

    def _cluster(self):
        def create_pod(pod):
            self.specs.append(pod.to_dict())
            container = pod.spec.containers[0]
            self._run([*container.command, *container.args], {v.name: self._value(v) for v in container.env})
            code = self.runs[-1].code
            state = V1ContainerState(terminated=V1ContainerStateTerminated(exit_code=code))
            status = V1ContainerStatus(
                name=container.name,
                image=container.image,
                image_id="",
                ready=False,
                restart_count=0,
                state=state,
            )
            pod.status = V1PodStatus(phase="Failed" if code else "Succeeded", container_statuses=[status])
            return pod

        return Mock(
            create_pod=create_pod,
            await_pod_start=AsyncMock(),
            watch_pod_events=AsyncMock(),
            read_pod=lambda pod: pod,
            read_pod_events=lambda pod: SimpleNamespace(items=[]),
            read_pod_logs=lambda *_, **__: self.runs[-1].log,
            await_pod_completion=lambda pod, *_: pod,
        )
