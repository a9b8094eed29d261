"""Stand-ins for a Docker engine and a cluster. Each runs the command that it is asked to, in an image.

The image is another virtualenv, with a copy of the project and of airflow-dex, and an environment of its own.
"""

import shutil
import subprocess
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.docker.operators.docker import DockerOperator
from kubernetes.client import V1PodStatus

from tests.support import ROOT


class Image:
    def __init__(self, dex, virtualenv, folder, monkeypatch):
        self._dex, self.project, self.runs = dex, folder / "project", []
        self.before_start = lambda env: None
        self.meanwhile = lambda process: None
        shutil.copytree(ROOT / "airflow_dex", folder / "site" / "airflow_dex")
        offline = {k: v for k, v in dex.sandbox.env.items() if not k.startswith("AIRFLOW_CONN")}
        self.env = {
            **offline,
            "PATH": f"{virtualenv / 'bin'}",
            "HOME": str(folder),
            "PYTHONPATH": str(folder / "site"),
            "REQUESTS_CA_BUNDLE": str(shutil.copy(offline["REQUESTS_CA_BUNDLE"], folder)),
        }
        monkeypatch.setattr(DockerOperator, "cli", self._engine())
        monkeypatch.setattr(DockerOperator, "hook", Mock())
        monkeypatch.setattr(KubernetesPodOperator, "pod_manager", self._cluster())
        monkeypatch.setattr(KubernetesPodOperator, "client", Mock())
        monkeypatch.setattr(KubernetesPodOperator, "hook", Mock(get_namespace=lambda: "default"))
        monkeypatch.setattr(KubernetesPodOperator, "find_pod", lambda operator, *_, **__: operator.pod)

    def holding(self, project):
        shutil.copytree(project, self.project, ignore=shutil.ignore_patterns("target", "logs"))
        return str(self.project)

    def _run(self, command, env):
        """The worker's key file is out of reach meanwhile."""
        self.before_start(env)
        key = self._dex.sandbox.key_file
        away = key.rename(key.with_suffix(".away"))
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            with subprocess.Popen(command, env=self.env | env, cwd=self.project, **piped) as process:
                self.meanwhile(process)
                log = process.stdout.readlines()
        finally:
            away.rename(key)
        self.runs.append(SimpleNamespace(command=command, env=env, log=log, code=process.returncode))

    def _engine(self):
        def create_container(command, environment, entrypoint, **_):
            self._run([*(entrypoint or []), *command], environment)
            return {"Id": "container"}

        return Mock(
            create_container=create_container,
            attach=lambda **_: self.runs[-1].log,
            wait=lambda _: {"StatusCode": self.runs[-1].code},
        )

    def _cluster(self):
        def create_pod(pod):
            container = pod.spec.containers[0]
            self._run([*container.command, *container.args], {v.name: v.value for v in container.env})
            pod.status = V1PodStatus(phase="Failed" if self.runs[-1].code else "Succeeded")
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
