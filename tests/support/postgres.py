"""A throwaway Postgres on loopback."""

import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.programs import free_port


def binaries():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).parent if found else None


class Postgres:
    def __init__(self, settings="-c fsync=off"):
        self._settings = settings

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="dex-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
        self._numbers = itertools.count()
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._run("initdb", "--username=dex", "--auth=trust", "--no-sync", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self._folder} {self._settings}"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", f"--mode={mode}")

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def new_database(self):
        """Its address, as an Airflow connection's URI."""
        name = f"db{next(self._numbers)}"
        with psycopg.connect(
            host="127.0.0.1", port=self.port, user="dex", dbname="postgres", autocommit=True
        ) as admin:
            admin.execute(f"create database {name}")
        return f"postgresql://dex@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [binaries() / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)


def with_driver(uri, driver="psycopg2"):
    return uri.replace("postgresql:", f"postgresql+{driver}:")
