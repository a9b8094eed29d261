import pytest

from airflow_dex.core.policy import file


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "dex.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return file.read(tmp_path / "dex.yml")

    return read
